package e2e

import (
	"log"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestMain(m *testing.M) {
	if err := testenv.Main(m); err != nil {
		log.Fatal(err)
	}
}
