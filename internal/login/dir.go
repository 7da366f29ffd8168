package login

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxNameBytes is the length of the longest name that Kubernetes allows a node.
const maxNameBytes = 253

// CheckName returns why a text cannot be the name of a login.
func CheckName(name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return fmt.Errorf("a name must have from 1 to %d bytes", maxNameBytes)
	case !words.IsGraphic(name) || strings.TrimSpace(name) != name:
		return fmt.Errorf("the name %q has a character that cannot be printed, or begins or ends with a space", name)
	default:
		return nil
	}
}

// Dir is the directory of issued logins. Each is a file with the name ROLE.PUBLIC_KEY, which holds no secret.
// So adding and revoking need no lock, and the server sees both without being told.
type Dir string

// DirOf returns the directory of logins: the given one, or else one within the server's directory of secrets.
func DirOf(secrets, given string) Dir { return Dir(cmp.Or(given, filepath.Join(secrets, "logins"))) }

// ID identifies an issued login.
type ID struct {
	Role ebbv1.Role
	Key  string
}

// Login is an issued login.
type Login struct {
	ID     `json:"-"`
	Name   string    `json:"name"`
	Issued time.Time `json:"issued"`
}

// Caller returns who holds the login.
func (l Login) Caller() *ebbv1.Caller { return &ebbv1.Caller{Role: l.Role, Name: l.Name} }

func (d Dir) path(id ID) string { return filepath.Join(string(d), words.Enum(id.Role)+"."+id.Key) }

// Add issues a login. It calls deliver with the content of the credentials file, and the login is valid only if that succeeds.
func (d Dir) Add(caller *ebbv1.Caller, now time.Time, deliver func([]byte) error) (Login, error) {
	content, key, err := newFile(caller)
	if err != nil {
		return Login{}, fmt.Errorf("make a key: %w", err)
	}
	l := Login{ID{caller.Role, key}, caller.Name, now.UTC().Truncate(time.Second)}
	record, err := json.Marshal(l)
	if err == nil {
		err = d.create()
	}
	draft := filepath.Join(string(d), "."+key)
	defer func() { _ = os.Remove(draft) }()
	if err == nil {
		err = WriteNew(draft, append(record, '\n'), 0o644)
	}
	if err == nil {
		err = errors.Join(os.Chmod(draft, 0o644), deliver(content))
	}
	if err == nil {
		err = os.Rename(draft, d.path(l.ID))
	}
	if err != nil {
		return Login{}, err
	}
	return l, d.sync()
}

// create makes the directory if it is missing. Anyone may read it and its files, whatever the umask, since the server may run as another user.
func (d Dir) create() error {
	err := os.Mkdir(string(d), 0o755)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return cmp.Or(err, os.Chmod(string(d), 0o755))
}

// WriteNew writes a file durably, and fails if it exists.
func WriteNew(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// Revoke removes a login. A power cut does not bring it back.
func (d Dir) Revoke(id ID) error {
	if err := os.Remove(d.path(id)); err != nil {
		return err
	}
	return d.sync()
}

func (d Dir) sync() error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// IDs returns the ids of all logins. It reads no file.
func (d Dir) IDs() (ids []ID, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		roleName, key, _ := strings.Cut(entry.Name(), ".")
		if role, ok := wire.ParseRole(roleName); ok {
			ids = append(ids, ID{role, key})
		}
	}
	return ids, err
}

// ErrDamaged means that the file of a login does not have a valid name in it.
var ErrDamaged = errors.New("is not the record of a login")

// Read returns one login. If there is none, the error wraps [fs.ErrNotExist].
func (d Dir) Read(id ID) (Login, error) {
	l := Login{ID: id}
	record, err := os.ReadFile(d.path(id))
	if err == nil && (json.Unmarshal(record, &l) != nil || CheckName(l.Name) != nil) {
		return Login{ID: id}, fmt.Errorf("%s %w", d.path(id), ErrDamaged)
	}
	return l, err
}

// Find returns the login that has a public key. If there is none, the error wraps [fs.ErrNotExist].
func (d Dir) Find(key string) (Login, error) {
	// The key comes from a client, and becomes part of a path.
	if nkeys.IsValidPublicUserKey(key) {
		for role := range wire.CallerSubjects {
			if l, err := d.Read(ID{role, key}); !errors.Is(err, fs.ErrNotExist) {
				return l, err
			}
		}
	}
	return Login{}, fs.ErrNotExist
}

// List returns all logins, in order of role and name. If some cannot be read, it returns the others together with an error.
func (d Dir) List() (logins []Login, err error) {
	ids, err := d.IDs()
	for _, id := range ids {
		if l, problem := d.Read(id); problem == nil {
			logins = append(logins, l)
		} else if !errors.Is(problem, fs.ErrNotExist) {
			err = cmp.Or(err, problem)
		}
	}
	slices.SortStableFunc(logins, func(a, b Login) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Name, b.Name), a.Issued.Compare(b.Issued))
	})
	return logins, err
}
