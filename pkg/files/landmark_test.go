package files

import (
	"os"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestWhichFoldersAreTheSame(t *testing.T) {
	shares := parseShares(`22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
40 22 0:51 / /home rw - nfs4 head.example:/home rw,vers=4.2
41 22 0:77 / /home rw shared:9 - nfs head.example:/home rw,vers=3
42 22 0:52 / /home rw - nfs4 head.example:/images/n2 rw
43 22 1273:181606 / /work rw - lustre 10.0.0.1@o2ib:10.0.0.2@o2ib:/work rw
44 22 1273:181607 / /work rw - lustre 192.0.2.1@tcp:/work rw
45 22 0:30 / /tmp rw - tmpfs tmpfs rw
`)
	on := func(host, device string, inode uint64) pbs.Landmark {
		return pbs.Landmark{Host: host, Device: host + device, Inode: inode, Share: shares[device]}
	}
	for name, test := range map[string]struct {
		a, b pbs.Landmark
		same bool
	}{
		"one machine":               {on("n1", "8:1", 7), on("n1", "8:1", 7), true},
		"a folder made anew":        {on("n1", "8:1", 7), on("n1", "8:1", 8), false},
		"clones of one image":       {on("n1", "8:1", 7), on("n2", "8:1", 7), false},
		"each host's tmpfs":         {on("n1", "0:30", 1), on("n2", "0:30", 1), false},
		"NFS of two versions":       {on("n1", "0:51", 7), on("n2", "0:77", 7), true},
		"another export":            {on("n1", "0:51", 7), on("n2", "0:52", 7), false},
		"Lustre by two networks":    {on("n1", "1273:181606", 7), on("n2", "1273:181607", 7), true},
		"the NFS server's own disk": {on("head", "8:1", 7), on("n2", "0:51", 7), true},
		"another host's own disk":   {on("login", "8:1", 7), on("n2", "0:51", 7), false},
		"hosts without a boot id":   {pbs.Landmark{Inode: 7}, pbs.Landmark{Inode: 7}, false},
	} {
		if sameFolder(test.a, test.b) != test.same || sameFolder(test.b, test.a) != test.same {
			t.Errorf("%s: want %v", name, test.same)
		}
	}
}

func TestSurveyTakesTheNearestFolder(t *testing.T) {
	dir := t.TempDir() + "/a"
	must(t, os.Mkdir(dir, 0o700))
	mark, _ := Survey(dir + "/missing/out")
	if string(mark.Path) != dir+"/" || !InSight(&mark) {
		t.Fatalf("got %+v", mark)
	}
	must(t, os.Rename(dir, dir+"~"))
	must(t, os.Mkdir(dir, 0o700))
	if InSight(&mark) || InSight(new(pbs.Landmark)) {
		t.Error("another folder passes for it")
	}
}
