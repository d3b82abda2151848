package sitescript

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestEveryStepToAProgramIsChecked(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(dir+"/open", 0o755), os.Chmod(dir+"/open", 0o777),
		os.WriteFile(dir+"/good", nil, 0o755), os.WriteFile(dir+"/plain", nil, 0o644), os.WriteFile(dir+"/open/good", nil, 0o755),
		os.WriteFile(dir+"/shared", nil, 0o755), os.Chmod(dir+"/shared", 0o775),
		os.Symlink("good", dir+"/link"), os.Symlink("../good", dir+"/open/link"), os.Symlink(dir+"/open/link", dir+"/detour"), os.Symlink("loop", dir+"/loop"))
	cases := map[string]string{
		"good": "<nil>", "link": "<nil>", "plain": "chmod +x", ".": "not an executable file", "none": "no such file", "loop": "cannot follow",
		"shared": "shared can be written", "open/good": "open can be written", "detour": "open can be written",
	}
	if os.Geteuid() == 0 {
		err = errors.Join(err, os.WriteFile(dir+"/theirs", nil, 0o755), os.Chown(dir+"/theirs", 1, 1))
		cases["theirs"] = "belongs to uid 1"
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range cases {
		if got := fmt.Sprint(Check(dir + "/" + name)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
