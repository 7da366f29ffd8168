package streams

import (
	"errors"
	"fmt"
)

// ErrOldServer means that the NATS server has no atomic batches. It would store a deposed leader's records, and refuse only the head.
var ErrOldServer = errors.New("ebb needs NATS 2.12 or later")

// checkVersion accepts a version that it cannot read, such as the empty one of a connection that is down.
func checkVersion(version string) error {
	var major, minor int
	if n, _ := fmt.Sscanf(version, "%d.%d", &major, &minor); n == 2 && (major < 2 || major == 2 && minor < 12) {
		return fmt.Errorf("the server is version %s, and %w", version, ErrOldServer)
	}
	return nil
}
