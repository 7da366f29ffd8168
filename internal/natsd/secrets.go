package natsd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ReadPassword reads a file that has a password, and perhaps a line's end.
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

// makePassword returns a user's password, which is in the file of that name. If several
// servers make one at once, all get the same.
func makePassword(dir, user string) (string, error) {
	path := filepath.Join(dir, user)
	if password, err := ReadPassword(path); !errors.Is(err, fs.ErrNotExist) {
		return password, err
	}
	draft := filepath.Join(dir, "."+user+"."+rand.Text())
	defer func() { _ = os.Remove(draft) }()
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = writeSynced(draft, rand.Text()+"\n")
	}
	if err == nil {
		err = os.Link(draft, path)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("make the password of %s: %w", user, err)
	}
	return ReadPassword(path)
}

// writeSynced lets the group read the file, for a bridge that runs as the owner of its kubeconfig.
func writeSynced(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, 0o640)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}
