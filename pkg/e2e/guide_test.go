package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestAdminGuide types every command of the page, from top to bottom. What the
// page says in words, and the failures that it describes, are done here.
func TestAdminGuide(t *testing.T) {
	g := openGuide(t)
	g.follow("A cluster of three machines", 4)
	g.follow("Adding and removing nodes", 1)

	// This job must get through all that follows in a single run.
	survivor := g.startGated("b", "survivor")
	g.passLeadTo("a")
	g.stop("a", "pbsserver", "KILL")
	g.follow("When a server fails", 1)
	g.startAgain("a", "pbsserver")
	g.awaitThreeServers()

	lost := g.startGated("c", "lost")
	g.stop("c", "pbsmom", "KILL")
	g.follow("When a node fails", 1)
	g.awaitJob(lost, "job_state = Q")
	g.run("alice@login$", "qdel "+lost)
	g.startAgain("c", "pbsmom")

	g.follow("Adding and removing servers", 1)
	g.awaitExit("c", "pbsserver")
	g.follow("Adding and removing servers", 1)
	g.awaitThreeServers()

	g.follow("Upgrading", 1)
	for _, daemon := range []string{"pbsserver", "pbssched", "pbsmom"} {
		g.stop("b", daemon, "TERM")
		g.startAgain("b", daemon)
	}
	g.awaitThreeServers()
	g.follow("Full disk and compaction", 1)

	g.stop("b", "pbsserver", "KILL")
	g.stop("c", "pbsserver", "KILL")
	g.stop("a", "pbsserver", "TERM")
	g.follow("Lost quorum", 1)
	g.await("a#", "pbsserver status", "leader: a\nscheduler connected: true\nnodes up: 3 of 3")
	skippedAhead(t, g.run("alice@login$", "qsub -W block=true -- /bin/true"))

	g.run("a#", "qmgr -c 'set server scheduling = False'")
	waiting, held := g.run("alice@login$", "qsub -- /bin/true"), g.run("alice@login$", "qsub -h -- /bin/true")
	g.follow("Backup and restore", 1)
	g.stop("a", "pbsserver", "KILL")
	g.follow("Backup and restore", 1)
	g.await("b#", "pbsserver status", "leader: b\nscheduler connected: true\nnodes up: 3 of 3")
	g.run("b#", "qmgr -c 'set server scheduling = True'")
	g.awaitJob(waiting, "job_state = H")
	g.follow("After a recovery or a restore", 1)
	g.awaitJob(waiting, "Exit_status = 0")
	g.awaitJob(held, "job_state = H")

	g.run("alice@login$", "touch survivor.open")
	g.awaitJob(survivor, "Exit_status = 0")
	equal(t, "the runs of the first job", g.run("alice@login$", "cat survivor.runs"), "b")
	for _, block := range g.blocks {
		t.Errorf("%q under %q was not run", block.steps[0].command, block.heading)
	}
}

// guideBlock is one console block of the page.
type guideBlock struct {
	heading string
	steps   []guideStep
}

// guideStep is a command, and the output that the page shows for it, if any.
type guideStep struct{ prompt, command, output string }

func readGuide(t *testing.T) (blocks []guideBlock) {
	page, err := os.ReadFile("../../docs/admin-guide.md")
	must(t, err)
	typed := regexp.MustCompile(`^([a-z,]+#|alice@[a-z]+\$) (.*)\n`)
	var block guideBlock
	inside := false
	for line := range strings.Lines(string(page)) {
		switch match := typed.FindStringSubmatch(line); {
		case strings.HasPrefix(line, "## "):
			block.heading = strings.TrimSpace(line[2:])
		case line == "```console\n":
			inside, block.steps = true, nil
		case !inside:
		case line == "```\n":
			inside, blocks = false, append(blocks, block)
		case match != nil:
			block.steps = append(block.steps, guideStep{prompt: match[1], command: match[2]})
		case block.steps == nil:
			t.Fatalf("%q under %q has no prompt", line, block.heading)
		default:
			block.steps[len(block.steps)-1].output += line
		}
	}
	return blocks
}

// guideShows reports whether output has those lines. Blanks do not count, and
// an ellipsis stands for anything.
func guideShows(output, lines string) bool {
	squeeze := func(text string) string { return " " + strings.Join(strings.Fields(text), " ") + " " }
	return regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(squeeze(lines)), "…", ".*")).MatchString(squeeze(output))
}

// guide is the page's machines, and a reader part of the way through it.
type guide struct {
	t      *testing.T
	dir    string
	blocks []guideBlock
	// machines has the id of each machine's first process.
	machines map[string]string
	// daemons has the line with which the page starts each program.
	daemons map[string]string
	token   string
}

const (
	guideClone = "/usr/local/src/peerbatch"
	guidePath  = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// guideBoot makes a bare machine. It mounts by relative paths, since the test's
// folder may lie under one that it covers.
const guideBoot = `
mount --make-rprivate /
mount -n -t proc proc /proc
mount -n -t tmpfs -o mode=755 local local
mkdir -p local/src/peerbatch/bin
cp Makefile local/src/peerbatch
mount -n -o bind,ro "$2" local/src/peerbatch/bin
mount -nc --rbind local /usr/local
mount -nc --bind home /home
mount -nc --bind mnt /mnt
for dir in /run /var/lib /var/log /var/tmp /etc; do mount -n -t tmpfs -o mode=755 private $dir; done
chmod 1777 /var/tmp
printf 'root:x:0:0::/:/bin/sh\nalice:x:4001:4001::/home/alice:/bin/sh\n' >/etc/passwd
printf 'root:x:0:\nalice:x:4001:\n' >/etc/group
printf 'passwd: files\ngroup: files\nhosts: files\n' >/etc/nsswitch.conf
hostname "$1"
`

func openGuide(t *testing.T) *guide {
	if os.Getuid() != 0 {
		t.Skip("making machines out of namespaces needs root")
	}
	for _, program := range []string{"ip", "nsenter", "mount", "hostname", "make"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("making machines out of namespaces needs %s", program)
		}
	}
	t.Parallel()
	g := &guide{t: t, dir: t.TempDir(), blocks: readGuide(t), machines: map[string]string{}, daemons: map[string]string{}}
	for _, dir := range []string{"local", "home", "home/alice", "mnt", "mnt/backup"} {
		must(t, os.Mkdir(filepath.Join(g.dir, dir), 0o755))
		must(t, os.Chmod(filepath.Join(g.dir, dir), 0o755))
	}
	must(t, os.Chown(filepath.Join(g.dir, "home/alice"), 4001, 4001))
	makefile, err := os.ReadFile("../../Makefile")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(g.dir, "Makefile"), makefile, 0o644))

	g.boot("switch")
	if output, err := g.try("switch#", "ip link add name lan up type bridge && ip link add name one type veth peer name other"); err != nil {
		t.Skipf("the kernel makes no bridge or no veth pair: %s", output)
	}
	for i, name := range []string{"a", "b", "c", "login"} {
		g.boot(name)
		// Only out here do both machines have a process id.
		wire := exec.Command("nsenter", "-t", g.machines["switch"], "-n", "ip", "link", "add", "name", "to-"+name, "up", "master", "lan",
			"type", "veth", "peer", "name", "eth0", "netns", g.machines[name])
		if output, err := wire.CombinedOutput(); err != nil {
			t.Fatalf("wiring %s: %v\n%s", name, err, output)
		}
		g.run(name+"#", fmt.Sprintf("ip link set lo up && ip address add 10.0.0.%d/24 dev eth0 && ip link set eth0 up", i+1))
		t.Cleanup(func() { g.checkLogs(name) })
	}
	return g
}

// boot starts a machine. Its first process ends with its input, even if the
// test is killed, and the kernel then ends all else of the machine.
func (g *guide) boot(name string) {
	programs, err := filepath.Abs(binDir)
	must(g.t, err)
	first := exec.Command("/bin/sh", "-ec", "exec 2>&1; umask 022"+guideBoot+"echo up; cat; exit", "boot", name, programs)
	first.Dir, first.Env = g.dir, []string{guidePath}
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID}
	power, err := first.StdinPipe()
	must(g.t, err)
	console, err := first.StdoutPipe()
	must(g.t, err)
	if err = first.Start(); errors.Is(err, syscall.EPERM) {
		g.t.Skipf("root may not make namespaces here: %v", err)
	}
	must(g.t, err)
	g.t.Cleanup(func() {
		_ = power.Close()
		_ = first.Wait() // a failed boot has been reported
	})
	if line, _ := bufio.NewReader(console).ReadString('\n'); line != "up\n" {
		g.t.Fatalf("booting %s: %s", name, line)
	}
	g.machines[name] = strconv.Itoa(first.Process.Pid)
}

func (g *guide) checkLogs(machine string) {
	logs, _ := g.try(machine+"#", "tail -v -n +1 /var/log/*.log /var/lib/peerbatch/mom/*.log")
	if regexp.MustCompile("DATA RACE|panic:|panic serving|fatal error:").MatchString(logs) {
		g.t.Errorf("a daemon on %s crashed or raced", machine)
	}
	if g.t.Failed() {
		g.t.Logf("the logs of %s:\n%s", machine, logs)
	}
}

// try types a command at a prompt, such as "a#" or "alice@a$".
func (g *guide) try(prompt, command string) (string, error) {
	machine, asUser := strings.CutPrefix(prompt[:len(prompt)-1], "alice@")
	id, dir := "0", guideClone
	if asUser {
		id, dir = "4001", "/home/alice"
	}
	if g.machines[machine] == "" {
		g.t.Fatalf("there is no machine for the prompt %q", prompt)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// A pipe would stay open for as long as a daemon that inherits it.
	screen, err := os.CreateTemp(g.dir, "screen")
	must(g.t, err)
	defer screen.Close()
	shell := exec.CommandContext(ctx, "nsenter", "-t", g.machines[machine], "-m", "-u", "-n", "-p", "-S", id, "-G", id, "/bin/sh", "-c", "cd || exit\n"+command)
	shell.Env, shell.Stdout, shell.Stderr = []string{guidePath, "HOME=" + dir, "GORACE=atexit_sleep_ms=0 halt_on_error=1"}, screen, screen
	err = shell.Run()
	output, readErr := os.ReadFile(screen.Name())
	return strings.TrimSpace(string(output)), errors.Join(err, readErr)
}

func (g *guide) run(prompt, command string) string {
	g.t.Helper()
	output, err := g.try(prompt, command)
	if err != nil {
		g.t.Fatalf("%s %s: %v\n%s", prompt, command, err, output)
	}
	return output
}

// await repeats a command that changes nothing until it shows those lines.
func (g *guide) await(prompt, command, lines string) {
	g.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		output, err := g.try(prompt, command)
		if err == nil && guideShows(output, lines) {
			return
		} else if time.Now().After(deadline) {
			g.t.Fatalf("%s %s: %v\n%s\nwant:\n%s", prompt, command, err, output, lines)
		}
	}
}

// follow types the page's next blocks, which must be under that heading.
func (g *guide) follow(heading string, blocks int) {
	g.t.Helper()
	for range blocks {
		if len(g.blocks) == 0 || g.blocks[0].heading != heading {
			g.t.Fatalf("the page's next commands are not under %q", heading)
		}
		for _, step := range g.blocks[0].steps {
			last := len(step.prompt) - 1
			for machine := range strings.SplitSeq(step.prompt[:last], ",") {
				g.enter(machine+step.prompt[last:], step.command, step.output)
			}
		}
		g.blocks = g.blocks[1:]
	}
}

func (g *guide) enter(prompt, command, shown string) {
	g.t.Helper()
	switch program := strings.Fields(command)[0]; {
	case command == "pbsserver status" && strings.Contains(shown, "leader: a"):
		g.passLeadTo("a")
		fallthrough
	case command == "pbsserver status", command == "pbsnodes -l":
		g.await(prompt, command, shown)
		return
	case strings.HasSuffix(command, " &"):
		g.daemons[program] = command
		command += "\necho $! >/run/" + program + ".pid"
	case program == "make":
		// TestMain has run the build target, and these machines have no Go.
		command += " --assume-old=build"
	}
	output := g.run(prompt, strings.ReplaceAll(command, "TOKEN", g.token))
	g.t.Logf("%s %s\n%s", prompt, command, output)
	if strings.HasPrefix(command, "pbsserver token --") {
		g.token = output
	}
	if shown != "" && !guideShows(output, shown) {
		g.t.Fatalf("the page shows:\n%s", shown)
	}
}

func (g *guide) stop(machine, program, signal string) {
	g.t.Helper()
	g.run(machine+"#", fmt.Sprintf("kill -%s $(cat /run/%s.pid)", signal, program))
	g.awaitExit(machine, program)
}

func (g *guide) awaitExit(machine, program string) {
	g.t.Helper()
	g.await(machine+"#", "test -e /proc/$(cat /run/"+program+".pid) || echo gone", "gone")
}

// passLeadTo undoes any election that a busy host has caused.
func (g *guide) passLeadTo(machine string) {
	g.t.Helper()
	for range 10 {
		g.awaitThreeServers()
		leader := g.run(machine+"#", "pbsserver status | sed -n 's/^leader: //p'")
		if leader == machine {
			return
		}
		g.stop(leader, "pbsserver", "TERM")
		g.startAgain(leader, "pbsserver")
	}
	g.t.Fatalf("%s never took the lead", machine)
}

func (g *guide) startAgain(machine, program string) {
	g.t.Helper()
	g.enter(machine+"#", g.daemons[program], "")
}

func (g *guide) awaitThreeServers() {
	g.t.Helper()
	g.await("a#", "pbsserver status | grep -cE ':15001 +(leader|follower)'", "3")
}

func (g *guide) awaitJob(id, line string) {
	g.t.Helper()
	g.await("alice@login$", "qstat -xf "+id, line)
}

// startGated starts a job that notes each run in NAME.runs, and lasts until
// there is a NAME.open.
func (g *guide) startGated(node, name string) (id string) {
	g.t.Helper()
	g.await("alice@login$", "pbsnodes "+node, "state = free")
	id = g.run("alice@login$", fmt.Sprintf("echo 'hostname >>%s.runs; %s' | qsub -l select=1:host=%s", name, until(name+".open"), node))
	g.await("alice@login$", "cat "+name+".runs", node)
	return id
}
