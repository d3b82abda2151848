package confattr

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func line(name string, value pbs.Value) []pbs.Attribute {
	return []pbs.Attribute{{Name: name, Value: value}}
}

// listLoad ends state_count with a blank, as PBS does.
func listLoad(load pbs.Load) []pbs.Attribute {
	c := load.Counts
	counts := fmt.Sprintf("Transit:0 Queued:%d Held:%d Waiting:%d Running:%d Exiting:0 Begun:%d ", c.Queued, c.Held, c.Waiting, c.Running, c.Begun)
	return slices.Concat(line("total_jobs", pbs.Long(int64(c.Total()))), line("state_count", pbs.String(counts)))
}

// listAssigned spells sizes in kb. The always resources appear even at zero.
func listAssigned(assigned, always pbs.Resources) []pbs.Attribute {
	for _, resource := range assigned {
		always = always.With(resource.Name, resource.Value)
	}
	lines := listResources("resources_assigned", always)
	for i := range lines {
		if lines[i].Kind == pbs.KindSize {
			lines[i].Value = pbs.InKB(lines[i].N)
		}
	}
	return lines
}

// currentServer has the real next job number in place of the stored floor.
func currentServer(cluster *pbs.ClusterStatus) *pbs.Server {
	server := cluster.Config.Server
	server.FirstJobNumber = max(server.FirstJobNumber, cluster.NextJobNumber)
	return &server
}

// ListServer is the server's attributes in the order of qstat -Bf.
func ListServer(cluster *pbs.ClusterStatus) []pbs.Attribute {
	state := "Idle"
	if cluster.Config.Server.Scheduling {
		state = "Active"
	}
	settings := serverObject().list(currentServer(cluster))
	return slices.Concat(
		line("server_state", pbs.String(state)), line("server_host", pbs.String(cluster.Host)),
		settings[:1], listLoad(cluster.Load), settings[1:], listAssigned(cluster.Load.Assigned, nil),
		line("pbs_version", pbs.String(pbs.PBSVersion)))
}

// ListQueue is a queue's attributes in the order of qstat -Qf.
func ListQueue(queue *pbs.Queue, load pbs.Load) []pbs.Attribute {
	settings := queueObject().list(queue)
	counts := slices.IndexFunc(settings, func(a pbs.Attribute) bool { return a.Name != "queue_type" && a.Name != "Priority" })
	switches := slices.IndexFunc(settings, func(a pbs.Attribute) bool { return a.Name == "enabled" })
	return slices.Concat(settings[:counts], listLoad(load), settings[counts:switches], listAssigned(load.Assigned, nil), settings[switches:])
}

// ListSched is the scheduler's attributes.
func ListSched(sched *pbs.Sched) []pbs.Attribute { return schedObject().list(sched) }

// ListResource is a resource's type and flags.
func ListResource(def pbs.ResourceDef) []pbs.Attribute { return resourceObject().list(&def) }

// ListNode is a node's attributes in the order of pbsnodes -a.
func ListNode(node *pbs.NodeStatus) []pbs.Attribute {
	available := node.Available()
	lines := slices.Concat(
		line("Mom", pbs.String(cmp.Or(node.Mom, node.Name))), line("ntype", pbs.String("PBS")),
		line("state", pbs.String(strings.Join(node.States, ","))),
		line("pcpus", pbs.Long(cmp.Or(node.Detected.N(pbs.ResCPUs), available.N(pbs.ResCPUs)))))
	if kind := node.Condition.Containment; kind != "" {
		lines = append(lines, line("containment", pbs.String(kind))...)
	}
	if len(node.Jobs) > 0 {
		lines = append(lines, line("jobs", pbs.String(jobsByCPU(node.Jobs)))...)
	}
	if len(node.Reservations) > 0 {
		lines = append(lines, line("resv", pbs.String(strings.Join(node.Reservations, ", ")))...)
	}
	idle := pbs.Resources{{Name: pbs.ResMem, Value: pbs.InKB(0)}, {Name: pbs.ResCPUs, Value: pbs.Long(0)}, {Name: pbs.ResVMem, Value: pbs.InKB(0)}}
	for _, resource := range available {
		if resource.Name == pbs.ResGPUs {
			idle = idle.With(pbs.ResGPUs, pbs.Long(0))
		}
	}
	settings := slices.DeleteFunc(nodeObject().list(&node.Node), func(a pbs.Attribute) bool { return a.Name == "state" || a.Resource != "" })
	return slices.Concat(lines, listResources("resources_available", available), listAssigned(node.Assigned, idle), settings, listSpeed(node),
		listTime("last_state_change_time", node.StateChanged), listTime("last_used_time", node.LastUsed))
}

func listTime(name string, at pbs.Time) []pbs.Attribute {
	if at == 0 {
		return nil
	}
	return line(name, pbs.Value{Kind: pbs.KindTime, N: int64(at), Text: at.String()})
}

// jobsByCPU has an entry for each assigned CPU, and one for a job that holds none.
func jobsByCPU(jobs []pbs.NodeJob) string {
	var entries []string
	cpu := 0
	for _, job := range jobs {
		if job.Suspended || job.CPUs == 0 {
			entries = append(entries, job.ID+"/0")
			continue
		}
		for range job.CPUs {
			entries = append(entries, job.ID+"/"+strconv.Itoa(cpu))
			cpu++
		}
	}
	return strings.Join(entries, ", ")
}

// ServerSettings rebuilds the server, and continues its job numbers.
func ServerSettings(cluster *pbs.ClusterStatus) []pbs.Setting {
	return serverObject().settings(currentServer(cluster))
}

// SchedSettings rebuilds the scheduler's settings.
func SchedSettings(sched *pbs.Sched) []pbs.Setting { return schedObject().settings(sched) }

// QueueSettings rebuilds a queue.
func QueueSettings(queue *pbs.Queue) []pbs.Setting { return queueObject().settings(queue) }

// ResourceSettings rebuilds a resource.
func ResourceSettings(def pbs.ResourceDef) []pbs.Setting { return resourceObject().settings(&def) }

// NodeSettings rebuilds what an administrator set on a node. Detected amounts
// are left out, so that they go on following the hardware.
func NodeSettings(node *pbs.Node) []pbs.Setting { return nodeObject().settings(node) }
