# All that ebb needs of Nomad.
#
#   nomad acl policy apply ebb ebb-policy.hcl
#   nomad acl token create -name ebb -policy ebb

# To watch nodes, cordon them and record their drains.
node {
  policy = "write"
}

# Every namespace: Nomad hides what a token may not read, and a node would look empty.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "alloc-lifecycle"]
}
