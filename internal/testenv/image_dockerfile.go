//go:build realcluster && realkubelet

package testenv

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// EbbImage builds ebb's image by following deploy/Dockerfile, with this machine's Go in place of the builder image.
// It fails on an instruction that it does not know, so the image cannot silently differ from the shipped one.
func EbbImage(tb testing.TB) Image {
	tb.Helper()
	dockerfile, err := os.ReadFile(Source("deploy/Dockerfile"))
	Check(tb, err)
	b := dockerBuild{tb: tb, builderRoot: tb.TempDir(), image: Image{Name: "ebb", root: tb.TempDir()}}
	apply := b.builderInstruction
	for line := range strings.Lines(string(dockerfile)) {
		line = strings.TrimSpace(line)
		instruction, rest, _ := strings.Cut(line, " ")
		switch {
		case line == "" || strings.HasPrefix(line, "#"):
		case line == "FROM scratch":
			apply = b.finalInstruction
		case !apply(instruction, rest):
			tb.Fatalf("the test cannot follow this line of deploy/Dockerfile: %s", line)
		}
	}
	return b.image
}

// dockerBuild follows a Dockerfile of two stages: a builder, and a final stage from scratch.
type dockerBuild struct {
	tb testing.TB
	// builderRoot takes the place of / in the builder's commands.
	builderRoot string
	builderEnv  []string
	image       Image
}

func (b *dockerBuild) builderInstruction(instruction, rest string) (known bool) {
	switch instruction {
	case "ARG", "FROM", "WORKDIR":
	case "COPY":
		// The commands run in the repository itself.
		return rest == ". ."
	case "ENV":
		b.builderEnv = append(b.builderEnv, strings.Fields(rest)...)
	case "RUN":
		command := b.execForm(rest)
		for i, word := range command {
			if filepath.IsAbs(word) {
				command[i] = b.builderRoot + word
			}
		}
		Start(b.tb, Source(""), append(os.Environ(), b.builderEnv...), command[0], command[1:]...).AwaitBuild().HideOutput()
	default:
		return false
	}
	return true
}

func (b *dockerBuild) finalInstruction(instruction, rest string) (known bool) {
	switch words := strings.Fields(rest); instruction {
	case "COPY":
		if len(words) != 3 || words[0] != "--from=build" {
			return false
		}
		// A copy from another stage keeps owners and modes.
		Start(b.tb, "", nil, "cp", "--archive", "--no-target-directory", b.builderRoot+words[1], b.image.root+words[2]).Exits(0).HideOutput()
	case "USER":
		b.image.config.User = rest
	case "ENV":
		b.image.config.Env = append(b.image.config.Env, words...)
	case "ENTRYPOINT":
		b.image.config.Entrypoint = b.execForm(rest)
	default:
		return false
	}
	return true
}

func (b *dockerBuild) execForm(text string) (command []string) {
	Check(b.tb, json.Unmarshal([]byte(text), &command))
	return command
}
