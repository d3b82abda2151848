package files

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Survey describes the nearest folder that exists on the way to a path.
func Survey(path string) (pbs.Landmark, bool) {
	dir := strings.TrimSuffix(path, "/") + "/"
	for ; dir != ""; dir = dir[:strings.LastIndexByte(dir[:len(dir)-1], '/')+1] {
		mark, device, err := look(dir)
		if err != nil {
			continue
		}
		if !onLocalDisk(dir) {
			mark.Share = shareOf(device)
		}
		mark.Host, _ = os.Hostname() // without it, the folder passes for shared less often
		return mark, true
	}
	return pbs.Landmark{}, false
}

// InSight reports whether this host has that very folder under the same path.
// Equal inode numbers alone prove nothing, since nodes are cloned from one image.
func InSight(theirs *pbs.Landmark) bool {
	ours, device, err := look(string(theirs.Path))
	if err != nil {
		return false
	}
	if ours.Device != theirs.Device && ours.Inode == theirs.Inode {
		ours.Share = shareOf(device)
		ours.Host, _ = os.Hostname() // as in Survey
	}
	return sameFolder(ours, *theirs)
}

func sameFolder(a, b pbs.Landmark) bool {
	return a.Inode == b.Inode && (a.Device != "" && a.Device == b.Device || a.Share != "" && a.Share == b.Share || exports(a, b) || exports(b, a))
}

// exports recognises a host's own disk on a client that mounts it by that host's name.
func exports(server, client pbs.Landmark) bool {
	source, isNFS := strings.CutPrefix(client.Share, "nfs ")
	name, _, _ := strings.Cut(source, ":")
	return isNFS && server.Share == "" && server.Host != "" && pbs.SameHost(name, server.Host)
}

func look(dir string) (mark pbs.Landmark, device uint64, err error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return mark, 0, err
	}
	mark = pbs.Landmark{Path: pbs.Text(dir), Inode: stat.Ino}
	if boot := bootID(); boot != "" {
		mark.Device = fmt.Sprintf("%.18s:%x", boot, stat.Dev)
	}
	return mark, stat.Dev, nil
}

var boot struct {
	sync.Once
	id []byte
}

func bootID() string {
	boot.Do(func() { boot.id, _ = os.ReadFile("/proc/sys/kernel/random/boot_id") }) // without it, no local folder passes
	return string(boot.id)
}

// onLocalDisk spares most commands the reading of the mount table.
func onLocalDisk(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil &&
		slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}, uint32(fs.Type))
}

// mountsLifetime lets a node read the mount table once for many short jobs.
const mountsLifetime = time.Second

var mounts struct {
	sync.Mutex
	shares map[string]string
	read   time.Time
}

func shareOf(device uint64) string {
	mounts.Lock()
	defer mounts.Unlock()
	number := fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
	if _, known := mounts.shares[number]; !known || time.Since(mounts.read) > mountsLifetime {
		table, _ := os.ReadFile("/proc/self/mountinfo") // without it, no network folder passes
		mounts.shares, mounts.read = parseShares(string(table)), time.Now()
		// Some devices, such as subvolumes, are in no table.
		mounts.shares[number] += ""
	}
	return mounts.shares[number]
}

// parseShares gives the Share of each MAJOR:MINOR in a mountinfo file.
func parseShares(table string) map[string]string {
	shares := map[string]string{}
	for line := range strings.Lines(table) {
		before, after, _ := strings.Cut(line, " - ")
		mount, origin := strings.Fields(before), strings.Fields(after)
		if len(mount) < 3 || len(origin) < 2 {
			continue
		}
		device, kind, source := mount[2], origin[0], origin[1]
		switch kind {
		case "nfs", "nfs4":
			shares[device] = "nfs " + source
		case "lustre", "ceph":
			// Clients reach one file system by different networks and monitors.
			shares[device] = kind + " " + source[strings.LastIndexByte(source, ':')+1:]
		case "gpfs", "beegfs", "panfs", "wekafs", "cifs", "smb3", "fuse.glusterfs":
			shares[device] = kind + " " + source
		default:
			shares[device] = ""
		}
	}
	return shares
}
