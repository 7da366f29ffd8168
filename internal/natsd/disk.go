package natsd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const (
	// roomToRun is enough for an ordinary commit.
	roomToRun = 64 << 10
	// roomToStart is enough to finish a large one, and for a restart not to be followed by the next at once.
	roomToStart = 4 << 20
)

// NoRoom reports whether err comes of a full disk or quota.
func NoRoom(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// tryWrite finds out whether dir takes a file of this size. A count of free blocks would not
// show a quota, a lack of inodes, or a disk that has turned read-only.
func tryWrite(dir string, size int) error {
	path, data := filepath.Join(dir, "probe"), make([]byte, size)
	// A disk that compresses has room for any number of zeros.
	_, _ = rand.Read(data)
	err := os.WriteFile(path, data, 0o600)
	_ = os.Remove(path)
	switch {
	case NoRoom(err):
		return fmt.Errorf("the disk of %s is full: %w", dir, errors.Unwrap(err))
	case err != nil:
		return fmt.Errorf("cannot write to %s: %w", dir, errors.Unwrap(err))
	default:
		return nil
	}
}
