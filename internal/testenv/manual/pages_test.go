package manual_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/testenv/manual"
)

// sources returns the text of the files under these directories, by their paths.
func sources(t *testing.T, dirs ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, dir := range dirs {
		err := fs.WalkDir(os.DirFS(manual.Path(t, "")), dir, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				texts[name] = manual.Read(t, name)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return texts
}

func checkLink(t *testing.T, pages []manual.Page, from, file, anchor string) {
	t.Helper()
	if _, err := os.Stat(manual.Path(t, file)); err != nil {
		t.Errorf("%s refers to %s, which does not exist", from, file)
	} else if anchor != "" && !slices.ContainsFunc(pages, func(p manual.Page) bool { return p.Name == file && slices.Contains(p.Anchors, anchor) }) {
		t.Errorf("%s refers to %s#%s, and that page has no such heading", from, file, anchor)
	}
}

func TestEveryLinkResolvesAndTheReadmeListsEveryPage(t *testing.T) {
	pages := manual.Pages(t)
	for _, page := range pages {
		for _, link := range page.Links {
			if file, anchor, _ := strings.Cut(link, "#"); file == "" {
				checkLink(t, pages, page.Name, page.Name, anchor)
			} else if !strings.Contains(file, "://") {
				checkLink(t, pages, page.Name, path.Join(path.Dir(page.Name), file), anchor)
			}
		}
		if page.Name != "README.md" && !slices.Contains(pages[0].Links, page.Name) {
			t.Errorf("the README has no link to %s", page.Name)
		}
	}
}

func TestEveryPageThatTheCodeNamesExists(t *testing.T) {
	pages, mention, mentions := manual.Pages(t), regexp.MustCompile(`(docs/[\w/-]+\.md)(?:#([\w-]+))?`), 0
	for name, text := range sources(t, "cmd", "deploy", "e2e", "examples", "internal", "pkg", "proto", "services") {
		if strings.Contains(text, "docs/") {
			for _, match := range mention.FindAllStringSubmatch(text, -1) {
				checkLink(t, pages, name, match[1], match[2])
				mentions++
			}
		}
	}
	if mentions == 0 {
		t.Error("no file names a page")
	}
}

func TestEveryExampleOfAPolicyIsValid(t *testing.T) {
	isPolicy, file, examples := regexp.MustCompile(`^(limits|reboots|triggers|steps|notify):`), filepath.Join(t.TempDir(), "policy.yaml"), 0
	for _, page := range manual.Pages(t) {
		for _, block := range page.Blocks {
			if !isPolicy.MatchString(block.Code) {
				continue
			}
			examples++
			if err := os.WriteFile(file, []byte(block.Code), 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := config.Load(file); err != nil {
				t.Errorf("%s: %v", page.Name, err)
			}
		}
	}
	if examples == 0 {
		t.Error("no page has an example of a policy")
	}
}

func TestEachTutorialHasOnlyItsOwnClustersWords(t *testing.T) {
	for page, foreign := range map[string]string{
		"docs/tutorial-kubernetes.md": `nomad|alloc|eligible|datacenter`,
		"docs/tutorial-nomad.md":      `kube|\bpods?\b|evict|replica|deployment|\balloc\b`,
	} {
		if found := regexp.MustCompile("(?i)"+foreign).FindAllString(manual.Read(t, page), -1); len(found) > 0 {
			t.Errorf("%s has the words %v", page, found)
		}
	}
}
