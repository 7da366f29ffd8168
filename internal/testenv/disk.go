//go:build packaging

package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Disk is a small file system in memory, for a test to fill. It needs root.
type Disk struct {
	tb testing.TB
	// Dir is the mount point.
	Dir string
}

const diskBytes = 24 << 20

// NewDisk mounts a disk, and unmounts it when the test ends.
func NewDisk(tb testing.TB) *Disk {
	tb.Helper()
	d := &Disk{tb: tb, Dir: shortDir(tb)}
	Check(tb, syscall.Mount("tmpfs", d.Dir, "tmpfs", 0, fmt.Sprintf("size=%d", diskBytes)))
	tb.Cleanup(func() { Check(tb, syscall.Unmount(d.Dir, syscall.MNT_DETACH)) })
	return d
}

// Fill keeps the disk full while during runs. It fills any space that other processes free.
func (d *Disk) Fill(during func()) {
	d.tb.Helper()
	file, err := os.Create(filepath.Join(d.Dir, "filler"))
	Check(d.tb, err)
	fill := func() {
		if _, err := file.Write(make([]byte, diskBytes)); !errors.Is(err, syscall.ENOSPC) {
			d.tb.Errorf("filling the disk gives %v", err)
		}
	}
	fill()
	done := make(chan struct{})
	var filling sync.WaitGroup
	filling.Go(func() {
		for {
			select {
			case <-time.After(10 * pollInterval):
				fill()
			case <-done:
				return
			}
		}
	})
	defer func() {
		close(done)
		filling.Wait()
		Check(d.tb, errors.Join(file.Close(), os.Remove(file.Name())))
	}()
	during()
}
