package e2e

import (
	"log"
	"testing"

	"github.com/ebb/ebb/internal/lab"
)

func TestMain(m *testing.M) {
	if err := lab.Main(m); err != nil {
		log.Fatal(err)
	}
}
