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
	// spaceToRun is enough free space for an ordinary commit.
	spaceToRun = 64 << 10
	// spaceToStart is enough to finish a large commit, and to keep the disk from filling again right after a restart.
	spaceToStart = 4 << 20
)

// DiskFull reports whether err was caused by a full disk or an exceeded quota.
func DiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// tryWrite tests whether a file of this size can be written in dir. A count of free blocks would not
// reveal a quota, a lack of inodes, or a disk that has become read-only.
func tryWrite(dir string, size int) error {
	path, data := filepath.Join(dir, "probe"), make([]byte, size)
	// The data is random, because a file system that compresses can store any number of zeros.
	_, _ = rand.Read(data)
	err := os.WriteFile(path, data, 0o600)
	_ = os.Remove(path)
	switch {
	case DiskFull(err):
		return fmt.Errorf("the disk of %s is full: %w", dir, errors.Unwrap(err))
	case err != nil:
		return fmt.Errorf("cannot write to %s: %w", dir, errors.Unwrap(err))
	default:
		return nil
	}
}
