# This policy grants all the permissions that ebb needs in Nomad.
#
#   nomad acl policy apply ebb ebb-policy.hcl
#   nomad acl token create -name ebb -policy ebb

# To watch nodes, cordon them, record their drains, and write in their meta the result of a drain that meta asked for.
node {
  policy = "write"
}

# ebb must read every namespace. Nomad hides the allocs that a token may not read, so a node could look empty.
# plan-job lets ebb check for capacity. scale-job and fail-deployment are needed only for jobs with ebb.surge.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "alloc-lifecycle", "plan-job", "scale-job", "fail-deployment"]

  # A deployed ebb records its pauses and limits in this variable of the default namespace, and 'ebb drain --cluster' reads them.
  variables {
    path "ebb/deployed" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}
