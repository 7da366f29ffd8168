# Drains the Kubernetes cluster of the file that KUBECONFIG names. That file must hold its own
# certificates and token: the container has neither other files nor credential plugins.
services:
  bridge:
    # The bridge runs as the kubeconfig's owner, and in the group that may read ebb's secrets.
    user: "${KUBECONFIG_UID:?set KUBECONFIG_UID to the user id that owns the kubeconfig}:65532"
    environment:
      EBB_CLUSTER: kubernetes
      EBB_KUBECONFIG: /kubeconfig
      EBB_CONTEXT:
    volumes: ["${KUBECONFIG:?set KUBECONFIG to the absolute path of one file}:/kubeconfig:ro"]
