package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// followed is a policy file, with a clock for its polls.
type followed struct {
	*testing.T
	*File
	now time.Time
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// follow lays the file out as the kubelet does a ConfigMap: policy.yaml links into ..data, which links to a directory.
func follow(t *testing.T, text string) *followed {
	t.Helper()
	f := &followed{T: t, File: &File{path: filepath.Join(t.TempDir(), "policy.yaml")}}
	f.swap(text)
	must(t, os.Symlink("..data/policy.yaml", f.path))
	var err error
	f.File, err = Open(f.path)
	must(t, err)
	return f
}

func (f *followed) write(text string) { must(f.T, os.WriteFile(f.path, []byte(text), 0o600)) }

func (f *followed) rename(text string) {
	must(f.T, os.WriteFile(f.path+".new", []byte(text), 0o600))
	must(f.T, os.Rename(f.path+".new", f.path))
}

func (f *followed) swap(text string) {
	version, link := f.TempDir(), filepath.Join(filepath.Dir(f.path), "..data")
	must(f.T, os.WriteFile(filepath.Join(version, "policy.yaml"), []byte(text), 0o600))
	must(f.T, os.Symlink(version, link+"_tmp"))
	must(f.T, os.Rename(link+"_tmp", link))
}

// settle polls until a change has been judged, and reports whether it was accepted.
func (f *followed) settle() bool {
	f.Helper()
	if f.Poll(f.now) {
		f.Fatal("a change was accepted as soon as it was seen")
	}
	f.now = f.now.Add(SettleTime)
	return f.Poll(f.now)
}

func TestAChangeIsSeenHoweverItIsMade(t *testing.T) {
	for name, change := range map[string]func(*followed, string){"in place": (*followed).write, "rename": (*followed).rename, "symlink": (*followed).swap} {
		t.Run(name, func(t *testing.T) {
			f := follow(t, sample)
			change(f, strings.Replace(sample, "10%", "20%", 1))
			if !f.settle() || f.Policy.MaxDraining.Amount != 20 || f.settle() {
				t.Errorf("got %v, %v; want the new policy, once", f.Policy, f.Err)
			}
		})
	}
}

func TestABadFileIsRefusedUntilItIsPutRight(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(sample, "30s", "30", 1):            `policy.yaml:3: "30" is not a duration`,
		"# nothing yet\n":                                  "is empty",
		strings.Replace(sample, "  spacing: 30s\n", "", 1): "may be half written, since it no longer has spacing",
		strings.TrimSuffix(sample, "    deadline: 30m\n"):  "only the first part",
		"deleted": "no such file",
	} {
		f := follow(t, sample)
		old := f.Policy
		if f.write(text); text == "deleted" {
			must(t, os.Remove(f.path))
		}
		if f.settle() || f.Policy != old || !strings.Contains(fmt.Sprint(f.Err), want) {
			t.Errorf("with %q: got %v, %v; want the old policy and %q", text, f.Policy, f.Err, want)
		}
		if f.write(sample); f.settle() || f.Err != nil {
			t.Errorf("after %q: the file as it was gives %v", text, f.Err)
		}
	}
}

func TestNoFirstPartOfAFileWithAnEndMarkerIsAccepted(t *testing.T) {
	f := follow(t, sample+"...\n")
	next := strings.Replace(sample, "10%", "20%", 1) + "..."
	for n := range len(next) {
		if f.write(next[:n]); f.settle() {
			t.Fatalf("accepted %q", next[:n])
		}
	}
	if f.write(next); !f.settle() {
		t.Errorf("the whole file gives %v", f.Err)
	}
}

func TestAnOperatorCanSayThatAShorterFileIsComplete(t *testing.T) {
	marked, signalled := follow(t, sample), follow(t, sample)
	if marked.write("{}\n...\n"); !marked.settle() || marked.Policy.MaxDraining != nil {
		t.Errorf("with an end marker: got %v, %v", marked.Policy, marked.Err)
	}
	if signalled.write("{}\n"); !signalled.Reload() || signalled.Policy.MaxDraining != nil {
		t.Errorf("with a signal: got %v, %v", signalled.Policy, signalled.Err)
	}
	if signalled.write(""); signalled.Reload() {
		t.Error("a signal put an empty file in force")
	}
}
