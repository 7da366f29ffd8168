# All that ebb needs of Nomad.
#
#   nomad acl policy apply ebb ebb-policy.hcl
#   nomad acl token create -name ebb -policy ebb

# To watch nodes, cordon them and record their drains.
node {
  policy = "write"
}

# Every namespace: Nomad hides what a token may not read, and a node would look empty.
# plan-job is to ask for room. scale-job and fail-deployment are for jobs with ebb.surge alone.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "alloc-lifecycle", "plan-job", "scale-job", "fail-deployment"]
}
