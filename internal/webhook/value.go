package webhook

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// maxFileBytes is enough for a bundle of certificates.
const maxFileBytes = 1 << 20

// A Value is text that is written in the policy, or kept in a file or in an environment variable. At most one field is set.
// It is read each time that it is used, so a secret can be rotated, and a process that never uses it does not need it.
type Value struct{ Text, File, Env string }

// IsSet reports whether the value was given at all.
func (v Value) IsSet() bool { return v != Value{} }

// String says where the value is kept. It never shows the value.
func (v Value) String() string {
	switch {
	case v.File != "":
		return "the file " + v.File
	case v.Env != "":
		return "the environment variable " + v.Env
	}
	return "the policy"
}

// read returns the value without the white space around it, and without the byte order mark that some editors add.
func (v Value) read() (string, error) {
	text := v.Text
	switch {
	case v.File != "":
		data, err := readFile(v.File)
		if err != nil {
			return "", err
		}
		text = string(data)
	case v.Env != "":
		text = os.Getenv(v.Env)
	}
	if text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")); text == "" {
		return "", fmt.Errorf("%s has no value", v)
	}
	return text, nil
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileBytes) {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", path, maxFileBytes)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFileBytes))
}
