//go:build packaging

package testenv

import (
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
)

// GoImage is an image of the host's Go installation, with no shell. It replaces the builder image, which the engine cannot pull.
const GoImage = "local-go"

// ImportGo creates GoImage. Its build cache has the libraries that the module in source imports, since compiling them takes minutes.
func (d *Docker) ImportGo(source string) {
	d.tb.Helper()
	root, cache, _ := strings.Cut(strings.TrimSpace(Go(d.tb, d.dir, nil, "env", "GOROOT", "GOCACHE").Stdout()), "\n")
	writeFile(d.tb, filepath.Join(d.dir, "cached"), strings.Join(d.cachedLibraries(source, cache), "\n"))
	Check(d.tb, os.MkdirAll(filepath.Join(d.dir, "empty", "tmp"), 0o777))
	const script = `tar -c "$0" -T cached -C empty tmp | docker import -c "ENV PATH=$0/bin GOCACHE=$1 HOME=/tmp" - ` + GoImage
	d.Run(nil, "bash", "-o", "pipefail", "-c", script, root, cache).AwaitBuild()
}

// cachedLibraries compiles the libraries as the Dockerfile does, and returns their files in the build cache.
// Each library has an archive, and an index entry whose name begins with the first part of its build id.
func (d *Docker) cachedLibraries(source, cache string) (files []string) {
	d.tb.Helper()
	const format = `{{if and .Export (not (and .Module .Module.Main))}}{{.BuildID}} {{.Export}}{{end}}`
	list := Go(d.tb, source, []string{"CGO_ENABLED=0"}, "list", "-trimpath", "-export", "-deps", "-f", format, "./cmd/ebb").HideOutput()
	for line := range strings.Lines(list.Stdout()) {
		buildID, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		action, _, _ := strings.Cut(buildID, "/")
		hash, err := base64.RawURLEncoding.DecodeString(action)
		Check(d.tb, err)
		name := hex.EncodeToString(hash)
		entries, err := filepath.Glob(filepath.Join(cache, name[:2], name+"*-a"))
		Check(d.tb, err)
		files = append(append(files, archive), entries...)
	}
	return files
}
