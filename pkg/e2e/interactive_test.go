package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

// console is a command on a pseudo-terminal.
type console struct {
	*cluster
	cmd      *exec.Cmd
	terminal *os.File

	mu     sync.Mutex
	screen bytes.Buffer
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.screen.Write(p)
}

func (c *cluster) console(name string, args ...string) *console {
	con := &console{cluster: c, cmd: c.with("TERM=vt220").command(name, args...)}
	var err error
	con.terminal, err = pty.StartWithSize(con.cmd, &pty.Winsize{Rows: 24, Cols: 80})
	must(c.t, err)
	go io.Copy(con, con.terminal) //nolint:errcheck // it ends with the command
	c.t.Cleanup(func() {
		_ = con.terminal.Close()
		if con.mu.Lock(); c.t.Failed() {
			c.t.Logf("%s still showed %q", name, con.screen.String())
		}
		con.mu.Unlock()
	})
	return con
}

// expect waits for a text, and forgets all up to its end.
func (c *console) expect(text string) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("the terminal shows %q", text), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		at := strings.Index(c.screen.String(), text)
		if at >= 0 {
			c.screen.Next(at + len(text))
		}
		return at >= 0
	})
}

func (c *console) press(keys string) {
	_, err := c.terminal.WriteString(keys)
	must(c.t, err)
}

func (c *console) exitStatus() int {
	_ = c.cmd.Wait() // the status tells
	return c.cmd.ProcessState.ExitCode()
}

// quickShell is a login shell that reads no profile.
func quickShell(c *cluster) string { return c.write("sh", "#!/bin/sh\nexec /bin/sh\n") }

func TestAnInteractiveJob(t *testing.T) {
	c := startCluster(t)
	c.refuses(1, "must be a terminal", "qsub", "-I")
	c.write("job.sh", "#PBS -N mine\n#PBS -l ncpus=2\ntouch \"$PBS_O_WORKDIR/ran\"\n")
	con := c.console("qsub", "-I", "-S", quickShell(c), "job.sh")
	con.expect("qsub: waiting for job 0.head to start\r\nqsub: job 0.head ready\r\n")
	con.press("echo $PBS_ENVIRONMENT $PBS_JOBNAME $NCPUS $TERM $PBS_MEETING; stty size\r")
	con.expect("PBS_INTERACTIVE mine 2 vt220\r\n24 80")
	must(t, pty.Setsize(con.terminal, &pty.Winsize{Rows: 50, Cols: 132}))
	con.press("until [ \"$(stty size)\" = '50 132' ]; do sleep 0.05; done; echo re''sized\r")
	con.expect("resized")
	con.press("sh -c 'echo sle\"\"eping; exec sleep 1000'; echo\r")
	con.expect("sleeping")
	con.press("\x03")
	con.expect("^C")
	c.kill("server1")
	c.kill("mom1")
	con.press("echo still $((6*7))\r")
	con.expect("still 42")
	listed := c.await("0", "R")
	equal(t, "the record", listed["interactive"]+listed["Rerunable"], "TrueFalse")

	equal(t, "the record has the meeting", strings.Contains(c.run("qstat", "-fw", "0"), "PBS_MEETING"), false)
	c.refuses(168, "no output files", "qmsg", "hello", "0")

	visitor := c.console("qshell", "0")
	visitor.press("echo in $PBS_JOBID; exit 3\r")
	visitor.expect("in 0.head")
	equal(t, "qshell", visitor.exitStatus(), 3)

	con.press("exit 7\r")
	con.expect("qsub: job 0.head completed")
	equal(t, "qsub", con.exitStatus(), 0)
	c.finish("0", 7)
	equal(t, "files", c.run("/bin/ls"), "job.sh\nsh\n")
}

func TestAProgramOnATerminalGetsItsTimeOfGrace(t *testing.T) {
	c := startCluster(t)
	c.qmgr("set queue workq kill_delay = 1000")
	c.write("saver", "cd "+c.work+"; trap 'echo sav\"\"ing; "+until("go")+"; echo > saved; exit' TERM; echo up; while :; do sleep 0.05; done")
	con := c.console("qsub", "-I", "-S", quickShell(c))
	con.expect("ready")
	con.press("sh " + c.work + "/saver\r")
	con.expect("up\r")
	c.run("qsig", "-s", "suspend", "0")
	c.refuses(168, "it is suspended", "qshell", "0", "true")
	c.run("qdel", "0")
	con.expect("saving")
	c.touch("go")
	con.expect("completed")
	equal(t, "the program has saved its state", exists(c.work+"/saved"), true)
}

func TestHowInteractiveJobsEnd(t *testing.T) {
	c := startCluster(t)
	shell := quickShell(c)
	start := func(args ...string) (*console, string) {
		con := c.console("qsub", append([]string{"-I", "-S", shell}, args...)...)
		var id string
		c.eventually("there is a job", func() bool {
			con.mu.Lock()
			defer con.mu.Unlock()
			id = regexp.MustCompile(`\d+\.head`).FindString(con.screen.String())
			return id != ""
		})
		return con, id
	}

	con, id := start("-h")
	con.press("\x03")
	con.expect("Do you wish to terminate")
	con.press("n\r")
	con.expect("n\r\n")
	con.press("\x03")
	con.expect("Do you wish to terminate")
	con.press("y\r")
	con.expect("is being deleted")
	c.await(id, "F")

	con, id = start()
	con.expect("ready")
	con.press("echo here''!\r")
	con.expect("here!")
	con.press("~.")
	con.expect("completed")
	c.await(id, "F")

	con, id = start()
	con.expect("ready")
	must(t, con.cmd.Process.Signal(syscall.SIGHUP))
	con.expect("closed by a signal")
	c.await(id, "F")

	con, id = start()
	con.expect("ready")
	c.run("qdel", id)
	con.expect("terminated by " + c.user)

	con, _ = start("-l", "walltime=1")
	con.expect("exceeded resource walltime")

	con, id = start("-x", "seq 100000; exit 4")
	con.expect("\r\n99999\r\n100000\r\n")
	c.finish(id, 4)
}

func TestX11IsForwardedOnlyWithTheJobsCookie(t *testing.T) {
	c := startCluster(t)
	screen, err := net.Listen("tcp", strings.Split(freeAddress(t), ":")[0]+":0")
	must(t, err)
	defer screen.Close()
	address := screen.Addr().(*net.TCPAddr)
	const kind, genuine = "MIT-MAGIC-COOKIE-1", "0123456789abcdef"
	xauth := c.write("tools/xauth", fmt.Sprintf("#!/bin/sh\necho host:0 %s %x\n", kind, genuine))
	seeing := c.with(fmt.Sprintf("DISPLAY=%s:%d.0", address.IP, address.Port-6000), "PATH="+strings.TrimSuffix(xauth, "/xauth"))
	con := seeing.console("qsub", "-I", "-X", "--", "/bin/sh", "-c", "cd $PBS_O_WORKDIR; cp $XAUTHORITY authority; echo $DISPLAY > display; "+until("go"))
	c.awaitFile("display", "\n")
	var display int
	_, err = fmt.Sscanf(c.read("display"), "127.0.0.1:%d.0", &display)
	must(t, err)
	greeting := func(cookie string) string {
		return "l\x00\x0b\x00\x00\x00\x12\x00\x10\x00\x00\x00" + kind + "\x00\x00" + cookie
	}
	greet := func(cookie string) string {
		client, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", 6000+display))
		must(t, err)
		defer client.Close()
		_, err = io.WriteString(client, greeting(cookie))
		must(t, err)
		answer, _ := io.ReadAll(client)
		return string(answer)
	}
	go func() {
		for client, err := screen.Accept(); err == nil; client, err = screen.Accept() {
			_, _ = io.CopyN(client, client, int64(len(greeting(genuine))))
			_ = client.Close()
		}
	}()
	authority := c.read("authority")
	equal(t, "the job has the real cookie", strings.Contains(authority, genuine), false)
	equal(t, "the answer to a wrong cookie", greet(genuine), "")
	equal(t, "what the screen was sent", greet(authority[len(authority)-len(genuine):]), greeting(genuine))
	c.touch("go")
	con.expect("completed")
}
