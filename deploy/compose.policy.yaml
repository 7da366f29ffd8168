# Gives the coordinator the policy file that EBB_POLICY names by its absolute path. Everyone must be able to read it.
services:
  coordinator:
    environment:
      EBB_CONFIG: /policy.yaml
    volumes: ["${EBB_POLICY:?set EBB_POLICY to the absolute path of the policy file}:/policy.yaml:ro"]
