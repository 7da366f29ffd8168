package nomad

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/ebb/ebb/internal/driver"
)

// tokenFileVariable names a file with the token. Unlike NOMAD_TOKEN, that can change while the process runs.
const tokenFileVariable = "EBB_NOMAD_TOKEN_FILE"

// secret is the token in a file, or with no file NOMAD_TOKEN.
type secret struct {
	file  string
	token atomic.Pointer[string]
}

// read takes the token from the file, if there is one, and reports whether it has changed.
func (s *secret) read() (changed bool, err error) {
	if s.file == "" {
		return false, nil
	}
	data, err := os.ReadFile(s.file)
	words := strings.Fields(string(data))
	if err == nil && len(words) != 1 {
		err = fmt.Errorf("%s must hold a token and nothing else", s.file)
	}
	if err != nil {
		return false, driver.Because(fmt.Errorf("read %s: %w", tokenFileVariable, err), driver.ErrRefused)
	}
	old := s.token.Swap(&words[0])
	return old == nil || *old != words[0], nil
}

func (s *secret) get() string { return *s.token.Load() }

// isIdentity reports whether the token is a workload identity, which is a JWT. An ACL token is a UUID.
func (s *secret) isIdentity() bool { return strings.Count(s.get(), ".") == 2 }

// source is where an operator finds the token.
func (s *secret) source() string { return cmp.Or(s.file, "NOMAD_TOKEN") }
