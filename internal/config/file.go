package config

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
)

// SettleTime is how long a file has to stay the same before it is judged, so that a writer can finish.
const SettleTime = 2 * time.Second

// File follows a policy file as it changes. It reads the path anew each time, so it also sees a rename or a swapped symlink.
type File struct {
	// Contents are the last that were accepted.
	Contents
	// Err is why the present contents are refused, or nil.
	Err error

	path     string
	accepted []byte
	// seen is the last reading, and seenAt when it first came. judged is set once it has been accepted or refused.
	seen   reading
	seenAt time.Time
	judged bool
}

type reading struct {
	data []byte
	err  error
}

func (r reading) equal(other reading) bool {
	return bytes.Equal(r.data, other.data) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

// Open reads a policy file for the first time, as Load does.
func Open(path string) (f *File, err error) {
	f = &File{path: path, judged: true}
	if f.seen = f.read(); f.seen.err != nil {
		return nil, f.seen.err
	}
	f.accepted = f.seen.data
	f.Contents, err = read(path, f.accepted)
	return f, err
}

func (f *File) read() reading {
	// Opening a pipe would block.
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return reading{err: fmt.Errorf("%s is not a regular file", f.path)}
	}
	data, err := readBytes(f.path)
	return reading{data, err}
}

// Poll reads the file, and reports whether it has accepted new contents.
func (f *File) Poll(now time.Time) (accepted bool) {
	if r := f.read(); !r.equal(f.seen) {
		f.seen, f.seenAt, f.judged = r, now, false
	}
	if f.judged || now.Sub(f.seenAt) < SettleTime {
		return false
	}
	if f.seen.equal(reading{data: f.accepted}) {
		f.judged, f.Err = true, nil
		return false
	}
	return f.judge(false)
}

// Reload is Poll for an operator who says that the file is complete. It does not wait, and accepts a file that looks cut short.
func (f *File) Reload() (accepted bool) {
	f.seen = f.read()
	return f.judge(true)
}

func (f *File) judge(complete bool) (accepted bool) {
	if f.judged, f.Err = true, f.seen.err; f.Err != nil {
		return false
	}
	contents, err := read(f.path, f.seen.data)
	if err == nil && isEmpty(f.seen.data) {
		err = fmt.Errorf("%s is empty; for a policy with no limits and no triggers, write {} and then a line with three dots (...)", f.path)
	} else if err == nil && !complete {
		err = f.checkComplete(contents)
	}
	if f.Err = err; err == nil {
		f.Contents, f.accepted = contents, f.seen.data
	}
	return err == nil
}

// isEmpty reports whether valid YAML has nothing but comments and markers.
func isEmpty(data []byte) bool {
	var value any
	return yaml.Unmarshal(data, &value) == nil && value == nil
}

// endMarker is YAML's line for the end of a document.
var endMarker = regexp.MustCompile(`(?m)^\.\.\.(\s|$)`)

// checkComplete refuses a valid file that may be only the first part of what was being written. Most first parts of a policy are valid.
func (f *File) checkComplete(next Contents) error {
	var sign string
	switch dropped := state.DroppedLimits(f.Policy, next.Policy); {
	case endMarker.Match(f.seen.data):
		return nil
	case endMarker.Match(f.accepted):
		sign = "it has lost its last line of three dots"
	case len(dropped) > 0:
		sign = "it no longer has " + strings.Join(dropped, ", ")
	case bytes.HasPrefix(f.accepted, f.seen.data) && (!proto.Equal(f.Policy, next.Policy) || !reflect.DeepEqual(f.Steps, next.Steps) || !reflect.DeepEqual(f.Notify, next.Notify)):
		sign = "it is only the first part of what it was"
	default:
		return nil
	}
	return fmt.Errorf("%s may be half written, since %s; if it is complete, end it with a line of three dots (...), or send SIGHUP", f.path, sign)
}
