package nomad

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnErrorNamesABadTokenFileButHidesItsContent(t *testing.T) {
	s := &secret{file: filepath.Join(t.TempDir(), "token")}
	_, err := s.read()
	wantError(t, err, tokenFileVariable, "no such file")
	for _, content := range []string{"\n", "Secret ID = s3cret\n"} {
		if err := os.WriteFile(s.file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := s.read()
		if wantError(t, err, s.file, "nothing else"); strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the token is shown: %v", err)
		}
	}
}
