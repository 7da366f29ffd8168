//go:build packaging

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestPackagingABackupOfTheComposeVolume(t *testing.T) {
	t.Parallel()
	testenv.WithDocker(t, func(docker *testenv.Docker) {
		// The image is laid out as the Dockerfile's is, around the binary that has been built already.
		root := t.TempDir()
		testenv.Go(t, testenv.Source("."), nil, "run", "./internal/rootfs", root)
		docker.Run(nil, "bash", "-o", "pipefail", "-ec", `cp "$1" "$0/ebb"; chmod 755 "$0"; tar -c -C "$0" . |
			docker import -c 'USER 65532:65532' -c 'ENV PATH=/' -c 'ENTRYPOINT ["/ebb"]' - ebb`, root, testenv.Binary()).AwaitBuild()

		file, err := filepath.Abs(testenv.Source("deploy/compose.yaml"))
		testenv.Check(t, err)
		run := func(steps string) *testenv.Process {
			const plugin = `docker() { if [ "$1" = compose ]; then shift; docker-compose "$@"; else command docker "$@"; fi; }; `
			return docker.Run([]string{"COMPOSE_FILE=" + file, "EBB_SIM_START_DELAY=1h"}, "sh", "-ec", plugin+steps).AwaitBuild()
		}
		const cli = "docker compose run --rm cli "
		run("docker compose up --wait; " + cli + "drain node-1 --detach -m before")
		run(documented(t, "Back up the volume"))
		run(cli + "cancel node-1 --keep-cordon --timeout 2m")
		run(documented(t, "Restore the volume")).Says("paused, with 1 drain open")
		run(cli+"status node-1").Says("paused", `"before"`)
		run(cli + "resume; " + cli + "cancel node-1 --timeout 2m").Says("node-1: drain cancelled; in service")
	})
}
