# This job runs the agent, which reboots each node that needs it. It needs no ACL policy. docs/install.md has the steps.

variable "binary" {
  description = "The path of ebb on each node."
  default     = "/usr/local/bin/ebb"
}

variable "flags" {
  description = "More flags for 'ebb agent'."
  type        = list(string)
  default     = []
}

job "ebb-agent" {
  type      = "system"
  node_pool = "all"

  group "agent" {
    # Nomad places nothing on a node that is being rebooted, because it is ineligible. So this alloc has to outlast the reboot.
    disconnect {
      lost_after = "24h"
      replace    = false
    }

    restart {
      mode     = "delay"
      delay    = "2s"
      attempts = 10
      interval = "1m"
    }

    task "agent" {
      # The agent reads the machine's files and reboots it, as root.
      driver = "raw_exec"

      # A step that is running gets this long to finish when the agent is stopped. Clients allow no more by default.
      kill_timeout = "30s"

      config {
        command = var.binary
        args    = concat(["agent", "--token-file=${NOMAD_SECRETS_DIR}/nomad_ebb.jwt"], var.flags)
      }

      # This token proves to ebb which node the agent is on.
      identity {
        name = "ebb"
        aud  = ["ebb"]
        file = true
        ttl  = "1h"
      }

      # Nomad restarts the agent when ebb has a new address. While ebb has none, the template waits for a variable that does not exist.
      template {
        destination = "local/env"
        env         = true
        data        = <<-END
          {{ range nomadService "ebb" -}}
          EBB_NATS=nats://{{ .Address }}:{{ .Port }}
          {{ else }}{{ with nomadVar "nomad/jobs/ebb-agent/agent/agent" }}{{ end }}{{ end }}
        END
      }

      # The memory is also the limit for the commands that the agent runs.
      resources {
        cpu    = 20
        memory = 128
      }
    }
  }
}
