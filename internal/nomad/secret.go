package nomad

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/ebb/ebb/internal/cluster"
)

// tokenFileVariable names a file with the token. Unlike NOMAD_TOKEN, that can change while the process runs.
const tokenFileVariable = "EBB_NOMAD_TOKEN_FILE"

// secret is the token in a file. With no file it is empty, and Nomad's client sends NOMAD_TOKEN.
type secret struct {
	file  string
	token atomic.Value
}

func (s *secret) read() error {
	if s.file == "" {
		return nil
	}
	data, err := os.ReadFile(s.file)
	words := strings.Fields(string(data))
	if err == nil && len(words) != 1 {
		err = fmt.Errorf("%s must hold a token and nothing else", s.file)
	}
	if err != nil {
		return cluster.Because(fmt.Errorf("read %s: %w", tokenFileVariable, err), cluster.ErrRefused)
	}
	s.token.Store(words[0])
	return nil
}

func (s *secret) get() string {
	token, _ := s.token.Load().(string)
	return token
}

// source is where an operator finds the token.
func (s *secret) source() string { return cmp.Or(s.file, "NOMAD_TOKEN") }
