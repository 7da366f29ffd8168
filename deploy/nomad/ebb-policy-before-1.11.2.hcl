# This policy is for Nomad before 1.11.2, which lacks some of the capabilities in ebb-policy.hcl.
#
#   nomad acl policy apply ebb ebb-policy-before-1.11.2.hcl
#   nomad acl token create -name ebb -policy ebb

node {
  policy = "write"
}

# These versions allow a plan only with submit-job, which also lets the token register and stop jobs. ebb does neither.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "alloc-lifecycle", "submit-job"]

  # A deployed ebb records its pauses and limits in this variable of the default namespace, and 'ebb drain --cluster' reads them.
  variables {
    path "ebb/deployed" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}
