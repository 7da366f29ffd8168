# Gives the services the policy file that EBB_POLICY names by its absolute path. Everyone must be able to read it.
# Edit the file in place: the container does not see a file that replaces it by a rename.
services:
  coordinator: &policy
    environment:
      EBB_CONFIG: /policy.yaml
    volumes: ["${EBB_POLICY:?set EBB_POLICY to the absolute path of the policy file}:/policy.yaml:ro"]
  steprunner: &secrets
    <<: *policy
    # This file has the variables that the policy names as {env: NAME}.
    env_file: [{path: policy.env, required: false}]
  notifier: *secrets
