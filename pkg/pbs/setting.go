package pbs

// Op is how a Setting changes an attribute.
type Op string

// The operations. Jobs know only Assign, where an empty value unsets.
const (
	Assign   Op = ""
	Add      Op = "+="
	Subtract Op = "-="
	Unset    Op = "unset"
)

// Setting is a change to one attribute, in PBS's names: what qsub, qalter and
// qmgr send. Resource is the part after the dot in Resource_List.mem.
type Setting struct {
	Name     string `json:"name"`
	Resource string `json:"resource,omitzero"`
	Op       Op     `json:"op,omitzero"`
	Value    Text   `json:"value,omitzero"`
}

// FullName is NAME or NAME.RESOURCE.
func (s Setting) FullName() string { return dotted(s.Name, s.Resource) }

// Attribute is one line of a full listing.
type Attribute struct {
	Name     string
	Resource string
	// Value's Text is what to print. For KindTime, N is the Time.
	Value
}

// FullName is NAME or NAME.RESOURCE.
func (a Attribute) FullName() string { return dotted(a.Name, a.Resource) }

func dotted(name, resource string) string {
	if resource == "" {
		return name
	}
	return name + "." + resource
}

// Verb is a qmgr verb that changes something.
type Verb string

// The verbs. qmgr's "unset" is Set with settings whose Op is Unset.
const (
	Create Verb = "create"
	Delete Verb = "delete"
	Set    Verb = "set"
)

// ObjectKind is what a qmgr directive is about.
type ObjectKind string

// The kinds of object.
const (
	ServerObject   ObjectKind = "server"
	SchedObject    ObjectKind = "sched"
	QueueObject    ObjectKind = "queue"
	NodeObject     ObjectKind = "node"
	ResourceObject ObjectKind = "resource"
	PeerObject     ObjectKind = "peer"
)

// Directive changes one object, wholly or not at all.
type Directive struct {
	Verb     Verb       `json:"verb"`
	Object   ObjectKind `json:"object"`
	Name     string     `json:"name,omitzero"`
	Settings []Setting  `json:"settings,omitzero"`
}
