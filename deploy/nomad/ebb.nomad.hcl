# This job runs ebb's services and NATS in one task. docs/install.md has the steps.

variable "binary" {
  description = "The path of ebb on each node."
  default     = "/usr/local/bin/ebb"
}

variable "driver" {
  description = "exec, or raw_exec."
  default     = "exec"
}

variable "api" {
  description = "Whether to serve the HTTP API on the port http, which has no TLS."
  type        = bool
  default     = false
}

job "ebb" {
  group "ebb" {
    # ebb leaves a node after the other services.
    meta = { "ebb.order" = "1000000" }

    # The state follows the alloc, so a drain of ebb's own node continues on the next one.
    ephemeral_disk {
      migrate = true
      size    = 2048
    }

    # A replacement for an alloc that is out of reach would have no state, and so no pauses. ebb waits for its node instead.
    disconnect {
      lost_after = "8760h"
      replace    = false
    }

    # The same holds for an alloc that has failed, so the task is restarted where it is.
    restart {
      mode     = "delay"
      delay    = "2s"
      attempts = 10
      interval = "1m"
    }

    network {
      port "nats" {}
      port "http" {}
    }

    service {
      provider = "nomad"
      name     = "ebb"
      port     = "nats"

      check {
        type     = "http"
        port     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "4s"
      }
    }

    task "ebb" {
      driver = var.driver

      # ebb gives the steps that are running a few seconds to end.
      kill_timeout = "10s"

      config {
        command = var.binary
        args = [
          "serve", "--cluster=nomad",
          "--config=${NOMAD_TASK_DIR}/policy.yaml",
          "--listen=${NOMAD_ADDR_nats}", "--http=${NOMAD_ADDR_http}", "--api=${var.api}",
          "--data=${NOMAD_ALLOC_DIR}/data/state",
          "--agent-identity=${NOMAD_NAMESPACE}/ebb-agent",
        ]
      }

      # The commands that 'nomad alloc exec' runs get these variables too.
      env {
        NATS_URL             = "nats://${NOMAD_ADDR_nats}"
        EBB_SECRETS          = "${NOMAD_SECRETS_DIR}"
        EBB_LOGINS           = "${NOMAD_ALLOC_DIR}/data"
        NOMAD_ADDR           = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        EBB_NOMAD_TOKEN_FILE = "${NOMAD_SECRETS_DIR}/token"
      }

      # Without an ACL token, ebb uses the task's workload identity.
      identity {
        env = true
      }

      template {
        destination = "secrets/token"
        change_mode = "noop"
        data        = <<-END
          {{ with nomadVar "nomad/jobs/ebb" }}{{ or (index . "token").Value (env "NOMAD_TOKEN") }}{{ end }}
        END
      }

      # ebb reads a password only when it starts, so a change restarts the task.
      dynamic "template" {
        for_each = ["operator", "requester", "observer"]
        content {
          destination          = "secrets/${template.value}"
          error_on_missing_key = true
          data                 = <<-END
            {{ with nomadVar "nomad/jobs/ebb" }}{{ .${template.value} }}{{ end }}
          END
        }
      }

      template {
        destination   = "local/policy.yaml"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        data          = <<-END
          {{ with nomadVar "nomad/jobs/ebb/ebb" }}{{ .policy }}{{ end }}
        END
      }

      # This variable is optional. The policy names each of its items as {env: NAME}. A change restarts the task.
      template {
        destination = "secrets/policy.env"
        env         = true
        data        = <<-END
          {{ if nomadVarExists "nomad/jobs/ebb/ebb/ebb" }}{{ with nomadVar "nomad/jobs/ebb/ebb/ebb" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        END
      }

      resources {
        cpu    = 100
        memory = 512
      }
    }
  }
}
