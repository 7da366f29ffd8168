package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestASentinelFileIsFoundThroughAnAbsoluteLinkAndChangesWhenItIsWrittenAgain(t *testing.T) {
	root := t.TempDir()
	file := filepath.Join(root, "run", "reboot-required")
	check := func(err error) string {
		t.Helper()
		sentinel, checkErr := SentinelFile(root, "/var/run/reboot-required")(t.Context())
		if err = errors.Join(err, checkErr); err != nil {
			t.Fatal(err)
		}
		return sentinel
	}
	absent := check(errors.Join(os.Mkdir(filepath.Join(root, "run"), 0o700), os.Mkdir(filepath.Join(root, "var"), 0o700), os.Symlink("/run", filepath.Join(root, "var", "run"))))
	first, unchanged := check(os.WriteFile(file, nil, 0o600)), check(nil)
	second := check(os.Chtimes(file, time.Time{}, time.Now().Add(time.Hour)))
	if absent != "" || first == "" || unchanged != first || second == first {
		t.Errorf("the sentinel is %q without the file, then %q and %q, and %q once it is written again", absent, first, unchanged, second)
	}
}
