# docs/install.md explains the choices.

# Build the image with deploy/Dockerfile, and push it to a registry of your own.
image:
  # The whole reference, with its tag or digest. It is required.
  name: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# The policy file, with limits, triggers, steps, notices and reboots. A change takes effect without a restart.
# The kubelet takes a minute or two to update the file. Helm does not check its keys, so run 'ebb config check' on it first.
policy: {}
# A Secret for the policy to refer to. Its key KEY is {file: /etc/ebb/secrets/KEY}.
policySecret: ""

# The volume with ebb's state and passwords. It is kept when the release is uninstalled.
storage:
  size: 2Gi
  # Empty for the cluster's default class.
  className: ""

# A Secret with ca.crt, tls.crt and tls.key, which turns TLS on. The certificate must have the name ebb.NAMESPACE.svc.
# Restart the pods when the Secret changes.
tlsSecret: ""

rbac:
  # The permission to patch pods, which only a surge needs.
  surge: true

# One pod runs ebb's services and NATS.
server:
  # If the volume cannot move between nodes, name a node here. ebb then stays on that node through its drains and reboots.
  node: ""
  # Serve the HTTP API on the port 8080 of the Service. That port has no TLS.
  api: false
  # More variables, such as EBB_PAGE_HOSTS. Every flag has one.
  env: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  # If the other nodes are full, the pod preempts another, because only ebb can finish the drain of its own node.
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  # The pod meets the restricted Pod Security Standard.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}

# The agent reboots each node that needs it. Its pod is privileged, and its commands run on the node, as root.
# The commands see the node's files and processes, but have the pod's network and host name.
agent:
  enabled: false
  # These are flags of 'ebb agent'. An empty one has that flag's default.
  sentinelFile: ""
  sentinelCommand: ""
  period: ""
  before: ""
  reboot: ""
  verify: ""
  # More variables, such as EBB_RETRIES.
  env: []
  resources:
    requests: {cpu: 5m, memory: 32Mi}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  # The agent has to stay on a node that is cordoned, tainted or rebooting.
  tolerations:
    - operator: Exists
  podAnnotations: {}
