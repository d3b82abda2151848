package e2e

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

// binDir holds the programs under test.
var binDir string

var publicTempDir = programs.PublicTempDir

func TestMain(m *testing.M) { programs.Main(m, &binDir) }
