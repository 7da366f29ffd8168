package cli

import (
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// releaseProgramPages lets the kernel reclaim the pages of this program's file that start-up has read. Most of them belong to the
// clients of the clusters, which an agent never calls. A page that is needed again is read again, so a failure does no harm.
func releaseProgramPages() {
	program, _ := os.Executable()
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		if m.Pathname == program && !m.Perms.Write {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_PAGEOUT)
		}
	}
}
