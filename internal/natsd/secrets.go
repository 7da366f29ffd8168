package natsd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb/internal/login"
)

// ReadPassword reads a password from a file, without the white space around it.
func ReadPassword(path string) (string, error) {
	data, err := os.ReadFile(path)
	password := strings.TrimSpace(string(data))
	if err == nil && password == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	if err != nil {
		return "", fmt.Errorf("read the password: %w", err)
	}
	return password, nil
}

// makePassword returns a user's password from the file with the user's name, and generates it if it is missing.
// If several servers generate it at once, all get the same password.
func makePassword(dir, user string) (string, error) {
	path := filepath.Join(dir, user)
	if password, err := ReadPassword(path); !errors.Is(err, fs.ErrNotExist) {
		return password, err
	}
	draft := filepath.Join(dir, "."+user+"."+rand.Text())
	defer func() { _ = os.Remove(draft) }()
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		// The group may read it, because the bridge may run as the owner of its kubeconfig.
		err = login.WriteNew(draft, []byte(rand.Text()+"\n"), 0o640)
	}
	if err == nil {
		err = os.Link(draft, path)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("make the password of %s: %w", user, err)
	}
	return ReadPassword(path)
}
