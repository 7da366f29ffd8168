package streams

import (
	"errors"
	"testing"
)

func TestOnlyServersBeforeAtomicBatchesAreRefused(t *testing.T) {
	for version, refused := range map[string]bool{"1.4.1": true, "2.9.25": true, "2.11.17": true, "2.12.0-RC.1": false, "2.15.3": false, "3.0.0": false, "": false} {
		if err := checkVersion(version); errors.Is(err, ErrOldServer) != refused {
			t.Errorf("version %q gives %v", version, err)
		}
	}
}
