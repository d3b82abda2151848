package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const resourceGroup = `# name  id  parent  shares
physics    10  root       75
chemistry  20  root       25
daemon     11  physics    1
bin        21  chemistry  1
`

func TestPbsfs(t *testing.T) {
	c := startCluster(t)
	c.refuses(1, "line 6: the parent of sys is biology, which is not listed", "pbsfs", "--load", c.write("bad", resourceGroup+"sys 30 biology 1\n"))
	contains(t, "the answer", c.run("pbsfs", "--load", c.write("resource_group", resourceGroup)), "loaded 4 entries")
	c.qmgr("set sched fairshare_decay_time = 36500d", "set sched fairshare_decay_factor = 0.25", "set sched unknown_shares = 25",
		`set sched fairshare_usage_res = "(ncpus + 8*ngpus)*walltime"`, `set sched fairshare_tree += "chemistry 20 root 50"`)
	for name, usage := range map[string]string{"daemon": "1200", "bin": "2400", "visitor": "400"} {
		c.run("pbsfs", "-s", name, usage)
	}
	c.run("pbsfs", "-d")
	equal(t, "the table", c.run("pbsfs"), `Fairshare usage units are in: (ncpus + 8*ngpus)*walltime
TREEROOT  : Grp: -1    cgrp: 0     Shares: -1     Usage: 1000       Perc: 100.000%  Overuse: 1.00
physics   : Grp: 0     cgrp: 10    Shares: 75     Usage: 300        Perc:  50.000%  Overuse: 0.60
daemon    : Grp: 10    cgrp: 11    Shares: 1      Usage: 300        Perc:  50.000%  Overuse: 0.60
chemistry : Grp: 0     cgrp: 20    Shares: 50     Usage: 600        Perc:  33.333%  Overuse: 1.80
bin       : Grp: 20    cgrp: 21    Shares: 1      Usage: 600        Perc:  33.333%  Overuse: 1.80
unknown   : Grp: 0     cgrp: 1     Shares: 25     Usage: 100        Perc:  16.667%  Overuse: 0.60
visitor   : Grp: 1     cgrp: -1    Shares: 1      Usage: 100        Perc:  16.667%  Overuse: 0.60
`)
	equal(t, "who goes first", c.run("pbsfs", "-c", "bin", "daemon"), "daemon\n")
	contains(t, "a newcomer", c.run("pbsfs", "-g", "newcomer"), "overuse: 0.00\n", "unknown   :     1        100 / 0.167 = 600\n")
	c.run("pbsfs", "-e")
	equal(t, "the tree", c.run("pbsfs", "-t"), "TREEROOT(0)\n     physics(10)\n          daemon(11)\n     chemistry(20)\n          bin(21)\n     unknown(1)\n")

	t.Run("a dump brings the settings back", func(t *testing.T) {
		c := c.in(t)
		many := resourceGroup
		for number := range 300 {
			many += fmt.Sprintf("user%d %d physics 2\n", number, 100+number)
		}
		for _, file := range []string{many, resourceGroup} {
			c.run("pbsfs", "--load", c.write("resource_group", file))
			dump, table := c.run("qmgr", "-c", "print sched"), c.run("pbsfs")
			c.qmgr("unset sched fairshare_tree,fairshare_usage_res,fairshare_decay_factor,unknown_shares")
			c.adminLoad(dump)
			equal(t, "the dump", c.run("qmgr", "-c", "print sched"), dump)
			equal(t, "the table", c.run("pbsfs"), table)
		}
	})
	t.Run("users look and do not touch", func(t *testing.T) {
		user := c.in(t).as("daemon")
		user.refuses(159, "needs a manager", "pbsfs", "-s", "daemon", "0")
		user.refuses(159, "Unauthorized", "pbsfs", "--load", "resource_group")
		contains(t, "another's standing", user.run("pbsfs", "-g", "bin"), "usage: 600 ")
		c.qmgr("set server query_other_jobs = False")
		contains(t, "their own standing", user.run("pbsfs", "-g", "daemon"), "usage: 300 ")
		user.refuses(159, "query_other_jobs", "pbsfs", "-g", "bin")
	})
}

func TestQstatResources(t *testing.T) {
	c := startCluster(t)
	c.qmgr("create resource seats type=long,flag=q", "set server resources_available.seats = 3",
		"create resource secret type=long,flag=qi", "set queue workq resources_available.secret = 7")
	c.await(c.sh(until("go"), "-l", "ncpus=3,seats=2,mem=6gb"), "R")
	wide, licensed := c.sh("true", "-l", "ncpus=2,mem=4gb"), c.sh("true", "-l", "seats=2")
	equal(t, "the table", c.run("qstat", "--resources"), `Resource         Of                      Total       In use    Available  Blocked
---------------- ---------------- ------------ ------------ ------------ --------
mem              nodes                     8gb          6gb          2gb        1
    available on node1 (2gb)
    blocks `+wide+` (4gb)
ncpus            nodes                       4            3            1        1
    available on node1 (1)
    blocks `+wide+` (2)
seats            server                      3            2            1        1
    blocks `+licensed+` (2)
secret           queue workq                 7            0            7        0
`)
	var listing struct {
		Resources map[string]struct {
			Available   int
			BlockedJobs map[string]int `json:"blocked_jobs"`
		}
	}
	// A node's daemon passes the names on to the server.
	must(t, json.Unmarshal([]byte(c.with("PBS_CONF_FILE="+c.dir+"/mom1/pbs.conf").run("qstat", "--resources", "-F", "json", "seats")), &listing))
	equal(t, "the JSON", fmt.Sprint(listing.Resources), "map[seats@server:{1 map["+licensed+":2]}]")
	c.refuses(2, "-x does not go with --resources", "qstat", "--resources", "-x")
	t.Run("what a user may not see", func(t *testing.T) {
		user := c.in(t).as("daemon")
		c.qmgr("set server query_other_jobs = False")
		table := user.run("qstat", "--resources")
		equal(t, "jobs or invisible resources in "+table, strings.Contains(table, "blocks") || strings.Contains(table, "secret"), false)
		contains(t, "the refusal", user.try("qstat", "--resources", "secret").stderr, "name one of mem, ncpus, ngpus, nodect, vmem, seats\n")
	})
	c.touch("go")
}
