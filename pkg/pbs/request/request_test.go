package request

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// site is a cluster with settings such as "queue.max.mem=8gb".
func site(t testing.TB, settings string) Context {
	config := pbs.NewConfig("head")
	config.Resources = []pbs.ResourceDef{
		{Name: "bigmem", Kind: pbs.KindBool, Flags: "h"}, {Name: "Qlist", Kind: pbs.KindStringArray, Flags: "h"},
		{Name: "rack", Kind: pbs.KindString, Flags: "h"}, {Name: "speed", Kind: pbs.KindFloat, Flags: "h"},
		{Name: "scratch", Kind: pbs.KindSize, Flags: "hn"}, {Name: "head", Kind: pbs.KindLong, Flags: "hf"},
		{Name: "licence", Kind: pbs.KindLong, Flags: "q"}, {Name: "secret", Kind: pbs.KindBool, Flags: "hi"},
	}
	queue := config.Queues[0]
	for setting := range strings.FieldsSeq(settings) {
		if setting == "route" {
			queue.Type = pbs.RoutingQueue
			continue
		}
		name, text, _ := strings.Cut(setting, "=")
		parts := strings.Split(name, ".")
		rules := map[string]*pbs.Rules{"queue": &queue.Rules, "server": &config.Server.Rules}[parts[0]]
		list := map[string]*pbs.Resources{"default": &rules.Defaults, "chunk": &rules.DefaultChunk, "min": &rules.Min, "max": &rules.Max}[parts[1]]
		def, _ := config.Resource(parts[2])
		value, err := pbs.ParseValue(def.Kind, text)
		if err != nil {
			t.Fatal(err)
		}
		*list = list.With(def.Name, value)
	}
	return Context{Config: config, Queue: queue, IsNode: func(name string) bool { return name == "n01" || name == "n02" }}
}

func asks(text string) []pbs.Ask {
	var asked []pbs.Ask
	for word := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(word, "=")
		asked = append(asked, pbs.Ask{Name: name, Value: value})
	}
	return asked
}

func spell(resources pbs.Resources, separator string) string {
	var words []string
	for _, resource := range resources {
		words = append(words, resource.Name+"="+resource.Text)
	}
	return strings.Join(words, separator)
}

func spellChunks(request *pbs.Request) string {
	var chunks []string
	for _, chunk := range request.Chunks {
		chunks = append(chunks, fmt.Sprintf("%d:%s", chunk.Count, spell(chunk.Resources, ":")))
	}
	return strings.Join(chunks, "+")
}

func TestResolve(t *testing.T) {
	// list is Resource_List without select and nodect.
	for _, row := range []struct{ settings, asked, chunks, list string }{
		{"", "", "1:ncpus=1", "ncpus=1 place=pack"},
		{"", "nodes=2:ppn=4 mem=8gb", "2:mem=4194304KB:mpiprocs=4:ncpus=4", "mem=8gb mpiprocs=8 ncpus=8 nodes=2:ppn=4 place=scatter"},
		{"", "nodes=1:ppn=2+2:ppn=1", "1:mpiprocs=2:ncpus=2+2:ncpus=1", "mpiprocs=2 ncpus=4 nodes=1:ppn=2+2:ppn=1 place=scatter"},
		{"", "nodes=2 ncpus=8 gpus=2", "2:ncpus=4:ngpus=1", "ncpus=8 ngpus=2 nodes=2 place=scatter"},
		{"", "nodes=1:ppn=2 ncpus=2 naccesspolicy=singlejob", "1:mpiprocs=2:ncpus=2", "mpiprocs=2 naccesspolicy=singlejob ncpus=2 nodes=1:ppn=2 place=scatter:excl"},
		{"", "nodes=bigmem+n01#shared", "1:bigmem=True:ncpus=1+1:host=n01:ncpus=1", "ncpus=2 nodes=bigmem+n01#shared place=scatter:shared"},
		{"", "ncpus=4 pmem=1gb", "1:mem=4gb:ncpus=4", "mem=4gb ncpus=4 place=pack pmem=1gb"},
		{"queue.default.pmem=1gb", "nodes=2:ppn=2", "2:mem=2gb:mpiprocs=2:ncpus=2", "mem=4gb mpiprocs=4 ncpus=4 nodes=2:ppn=2 place=scatter pmem=1gb"},
		{"queue.default.pmem=1gb server.default.mem=3gb", "", "1:mem=3gb:ncpus=1", "mem=3gb ncpus=1 place=pack pmem=1gb"},
		{"queue.default.ncpus=4", "pmem=1gb", "1:mem=4gb:ncpus=4", "mem=4gb ncpus=4 place=pack pmem=1gb"},
		{"", "select=2 pmem=1gb", "2:ncpus=1", "ncpus=2 place=free pmem=1gb"},
		{"", "select=2:mpiprocs=4", "2:mpiprocs=4:ncpus=4", "mpiprocs=8 ncpus=8 place=free"},
		{"", "select=mpiprocs=4:ompthreads=2", "1:mpiprocs=4:ncpus=8:ompthreads=2", "mpiprocs=4 ncpus=8 place=free"},
		{"", "select=1:ncpus=0:host=N01.example.org", "1:host=n01:ncpus=0", "ncpus=0 place=free"},
		{"", `SELECT=2:BigMem:qlist="a,b":speed=2.5:scratch=1g:head=1:rack='r:1' Licence=3 place=Excl:group=RACK`,
			"2:Qlist=a,b:bigmem=True:head=1:ncpus=1:rack=r:1:scratch=1gb:speed=2.5", "head=1 licence=3 ncpus=2 place=excl:group=rack scratch=2gb"},
		{"server.chunk.mem=1gb queue.chunk.ncpus=8 queue.chunk.Qlist=q", "select=2:mpiprocs=4+mem=2gb:ncpus=1",
			"2:Qlist=q:mem=1gb:mpiprocs=4:ncpus=8+1:Qlist=q:mem=2gb:ncpus=1", "mem=4gb mpiprocs=8 ncpus=17 place=free"},
		{"queue.chunk.ncpus=8", "nodes=2", "2:ncpus=1", "ncpus=2 nodes=2 place=scatter"},
		{"server.default.walltime=60 queue.max.walltime=600 server.max.cput=5", "", "1:ncpus=1", "cput=00:00:05 ncpus=1 place=pack walltime=00:01:00"},
		{"server.default.walltime=60 queue.default.walltime=30", "", "1:ncpus=1", "ncpus=1 place=pack walltime=00:00:30"},
		{"queue.max.ncpus=64 queue.max.ngpus=4 queue.max.mem=1tb queue.max.nodect=2", "", "1:ncpus=1", "mem=1tb ncpus=1 place=pack"},
		{"route queue.max.walltime=600 server.max.cput=5", "", "1:ncpus=1", "ncpus=1 place=pack"},
		{"server.default.ncpus=2 queue.default.mem=2gb", "", "1:mem=2gb:ncpus=2", "mem=2gb ncpus=2 place=pack"},
		{"server.default.ncpus=1 queue.default.mem=2gb", "select=2:mpiprocs=2", "2:mem=1048576KB:mpiprocs=2:ncpus=2", "mem=2gb mpiprocs=4 ncpus=4 place=free"},
		{"server.default.nodes=1:ppn=2", "mem=1gb", "1:mem=1gb:mpiprocs=2:ncpus=2", "mem=1gb mpiprocs=2 ncpus=2 nodes=1:ppn=2 place=scatter"},
		{"server.default.nodes=1:ppn=2", "ncpus=4", "1:ncpus=4", "ncpus=4 place=pack"},
		{"queue.default.place=scatter:excl", "select=2", "2:ncpus=1", "ncpus=2 place=scatter:excl"},
		{"queue.max.mem=8gb", "nodes=3 mem=8gb", "3:mem=2796203KB:ncpus=1", "mem=8gb ncpus=3 nodes=3 place=scatter"},
		{"queue.max.walltime=600", "min_walltime=60 max_walltime=900", "1:ncpus=1", "max_walltime=00:15:00 min_walltime=00:01:00 ncpus=1 place=pack walltime=00:10:00"},
		{"queue.max.walltime=600", "min_walltime=60 max_walltime=90", "1:ncpus=1", "max_walltime=00:01:30 min_walltime=00:01:00 ncpus=1 place=pack walltime=00:01:30"},
		{"queue.default.walltime=10", "min_walltime=60", "1:ncpus=1", "min_walltime=00:01:00 ncpus=1 place=pack walltime=00:01:00"},
	} {
		request, err := Resolve(asks(row.asked), site(t, row.settings))
		if err != nil {
			t.Errorf("%q with %q: %v", row.asked, row.settings, err)
			continue
		}
		if chunks, list := spellChunks(request), spell(request.List.Without(pbs.ResSelect).Without(pbs.ResNodeCount), " "); chunks != row.chunks || list != row.list {
			t.Errorf("%q with %q:\n got %s | %s\nwant %s | %s", row.asked, row.settings, chunks, list, row.chunks, row.list)
		}
	}
}

func TestPlace(t *testing.T) {
	for asked, want := range map[string]pbs.Place{
		"":                                    {Arrangement: pbs.Pack},
		"procs=2":                             {},
		"nodes=2#excl":                        {Arrangement: pbs.Scatter, Exclusive: true},
		"select=2 place=shared:vscatter":      {Arrangement: pbs.Scatter, Shared: true},
		"select=2 place=group=Qlist:exclhost": {Exclusive: true, Group: "Qlist"},
	} {
		if request, err := Resolve(asks(asked), site(t, "")); err != nil || request.Place != want {
			t.Errorf("%q: got %+v, %v; want %+v", asked, request, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, row := range []struct {
		settings, asked string
		code            pbs.Code
		blamed, want    string
	}{
		{"", "select=0", pbs.ErrBadValue, "select", "at least 1"},
		{"", "select=1000000+1", pbs.ErrBadValue, "select", "at most 1000000"},
		{"", "select=1+", pbs.ErrBadValue, "select", "no number of chunks"},
		{"", "select=1:ncpus", pbs.ErrBadValue, "select", "NAME=VALUE"},
		{"", "select=1:ncpus=-1", pbs.ErrBadValue, "select", "negative"},
		{"", "select=1:rack=a=b", pbs.ErrBadValue, "select", "quote"},
		{"", `rack=a"b`, pbs.ErrBadValue, "rack", "without quotes"},
		{"", "select=1:ppn=4", pbs.ErrNotChunkResource, "select", "ncpus=4:mpiprocs=4"},
		{"", "select=1000000:ncpus=9223372036854775807", pbs.ErrBadValue, "select", "total is more"},
		{"", "select=1:ncpus=1:mpiprocs=99999999", pbs.ErrBadValue, "select", "total is more"},
		{"", "select=2:host=n01 place=scatter", pbs.ErrBadValue, "select", "host of its own"},
		{"", "select=host=n01+host=n02 place=pack", pbs.ErrBadValue, "select", "n01 and n02"},
		{"", "select=1 place=pack:scatter", pbs.ErrBadValue, "place", "contradicts"},
		{"", "select=1 place=group=ncpus", pbs.ErrBadValue, "place", "string resource"},
		{"", "select=1 place=shared naccesspolicy=singlejob", pbs.ErrBadValue, "naccesspolicy", "contradict"},
		{"", "naccesspolicy=singleuser", pbs.ErrBadValue, "naccesspolicy", "not supported"},
		{"", "nodes=n03", pbs.ErrUnknownResource, "nodes", "names no node"},
		{"", "nodes=1:rack", pbs.ErrBadNodeSpec, "nodes", "rack=VALUE"},
		{"", "nodes=2:4", pbs.ErrBadNodeSpec, "nodes", "no property"},
		{"", "nodes=1:ppn=4 ncpus=2", pbs.ErrBadValue, "ncpus", "makes it 4"},
		{"", "nodes=2 gpus=1", pbs.ErrBadValue, "gpus", "divided evenly"},
		{"", "nodes=n01 host=n02", pbs.ErrBadValue, "host", "contradicts"},
		{"", "nodes=1 procs=2", pbs.ErrBadValue, "procs", "not both"},
		{"", "tpn=2", pbs.ErrBadValue, "tpn", "beside procs"},
		{"", "gpus=1 ngpus=2", pbs.ErrBadValue, "ngpus", "mean the same"},
		{"", "feature=bigmen", pbs.ErrUnknownResource, "feature", "nearest known name is bigmem"},
		{"", "secrets=1", pbs.ErrUnknownResource, "secrets", "nearest known name is s"},
		{"", "walltime=0", pbs.ErrBadValue, "walltime", "no time"},
		{"", "nodect=2", pbs.ErrBadValue, "nodect", "select=2"},
		{"", "min_walltime=60 max_walltime=30", pbs.ErrBadValue, "min_walltime", "more than max_walltime"},
		{"queue.max.walltime=30", "min_walltime=60", pbs.ErrResourceLimit, "min_walltime", "queue workq allows at most 00:00:30"},
		{"route server.max.walltime=30", "Walltime=31", pbs.ErrResourceLimit, "Walltime", "walltime=00:00:31, but the server allows at most 00:00:30"},
		{"server.max.ncpus=99 queue.max.ncpus=7", "nodes=2:ppn=4", pbs.ErrResourceLimit, "nodes", "ncpus=8, but queue workq"},
		{"queue.max.nodes=1", "select=2", pbs.ErrResourceLimit, "select", "2 nodes"},
		{"queue.min.ngpus=1", "select=1", pbs.ErrResourceLimit, "select", "ngpus=0, but queue workq needs at least 1"},
		{"queue.max.rack=a", "select=rack=a+rack=b", pbs.ErrResourceLimit, "select", "allows only a"},
	} {
		_, err := Resolve(asks(row.asked), site(t, row.settings))
		if got := pbs.AsError(err); got == nil || got.Code != row.code || got.Attribute != "Resource_List."+row.blamed || !strings.Contains(got.Detail, row.want) {
			t.Errorf("%q with %q: got %#v, want %d for %s with %q", row.asked, row.settings, got, row.code, row.blamed, row.want)
		}
	}
}

func TestCheckRights(t *testing.T) {
	config := site(t, "").Config
	for asked, restricted := range map[string]bool{
		"Soft_Walltime=1": true, "select=1:ncpus=1+SECRET=t": true, "nodes=1:secret": true, "nodes=1#secret": true, "feature=secret": true, "nice=-1": true,
		"walltime=1": false, "select=1:rack=secret": false, "nice=5": false,
	} {
		ask := asks(asked)[0]
		settings := []pbs.Setting{{Name: "resource_list", Resource: ask.Name, Value: pbs.Text(ask.Value)}}
		if err := CheckRights(settings, config, pbs.UserRole); (err != nil) != restricted {
			t.Errorf("a user asking for %q: %v", asked, err)
		}
		if err := CheckRights(settings, config, pbs.OperatorRole); err != nil {
			t.Errorf("an operator asking for %q: %v", asked, err)
		}
	}
}

// checkSound holds for every request that is accepted.
func checkSound(t *testing.T, request *pbs.Request, context Context) {
	t.Helper()
	if count := request.ChunkCount(); count < 1 || count > pbs.MaxChunks || int64(count) != request.List.N(pbs.ResNodeCount) {
		t.Fatalf("%d chunks in %+v", count, request)
	}
	if !slices.IsSortedFunc(request.List, func(a, b pbs.Resource) int { return strings.Compare(a.Name, b.Name) }) {
		t.Fatalf("unsorted: %+v", request.List)
	}
	for _, name := range []string{pbs.ResCPUs, pbs.ResGPUs, pbs.ResMPIProcs} {
		sum := new(big.Int)
		for _, chunk := range request.Chunks {
			sum.Add(sum, new(big.Int).Mul(big.NewInt(chunk.Resources.N(name)), big.NewInt(int64(chunk.Count))))
		}
		if sum.Sign() < 0 || sum.Cmp(big.NewInt(request.List.N(name))) != 0 {
			t.Fatalf("%s adds up to %v in %+v", name, sum, request)
		}
	}
	shown, _ := request.List.Get(pbs.ResSelect)
	again, err := Resolve([]pbs.Ask{{Name: pbs.ResSelect, Value: shown.Text}}, context)
	if err != nil || !strings.EqualFold(spellChunks(again), spellChunks(request)) {
		t.Fatalf("select=%s is listed for %s, but gives %+v, %v", shown.Text, spellChunks(request), again, err)
	}
}

func TestTorqueRequestsGetWhatTheyAskForInAnyOrder(t *testing.T) {
	random, context := rand.New(rand.NewPCG(3, 4)), site(t, "")
	for range 2000 {
		var specs []string
		var nodes, cpus int64
		for range 1 + random.IntN(3) {
			count, ppn := 1+random.Int64N(40), 1+random.Int64N(64)
			specs, nodes, cpus = append(specs, fmt.Sprintf("%d:ppn=%d", count, ppn)), nodes+count, cpus+count*ppn
		}
		megabytes := 1 + random.Int64N(1<<20)
		asked := asks(fmt.Sprintf("nodes=%s mem=%dmb walltime=60 feature=bigmem", strings.Join(specs, "+"), megabytes))
		request, err := Resolve(asked, context)
		if err != nil {
			t.Fatal(err)
		}
		checkSound(t, request, context)
		booked := request.Chunks[0].Resources.N(pbs.ResMem) * nodes
		if request.List.N(pbs.ResCPUs) != cpus || booked < megabytes<<20 || booked > megabytes<<20+nodes<<10 {
			t.Fatalf("%v gives %+v", asked, request)
		}
		random.Shuffle(len(asked), func(i, j int) { asked[i], asked[j] = asked[j], asked[i] })
		if shuffled, err := Resolve(asked, context); err != nil || !reflect.DeepEqual(shuffled, request) {
			t.Fatalf("%v gives %+v, %v; want %+v", asked, shuffled, err, request)
		}
	}
}

func FuzzResolve(f *testing.F) {
	f.Add(`select=2:ncpus=4:mem=1.5g:rack="a:b"+mpiprocs=3:bigmem place=scatter:excl:group=rack`)
	f.Add("nodes=n01:ppn=2:gpus=1:shared+3:bigmem#excl mem=8gb rack=x walltime=1:00:00:00")
	f.Add("mppwidth=9 tpn=2 mppdepth=2 pmem=1gb feature=bigmem min_walltime=5 Qlist=a,b head=2")
	context := site(f, "")
	f.Fuzz(func(t *testing.T, text string) {
		request, err := Resolve(asks(text), context)
		if err == nil {
			checkSound(t, request, context)
		} else if refusal := pbs.AsError(err); refusal.Code == pbs.ErrSystem || refusal.Detail == "" || refusal.Attribute == "" || strings.Contains(refusal.Detail, "%!") && !strings.Contains(text, "%") {
			t.Fatalf("%q: %#v", text, refusal)
		}
	})
}
