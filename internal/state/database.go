package state

// Database is what a database last said of itself, as its driver shows it. It may be old, so it is
// for rows and findings alone; decisions read a workload.Workload.
type Database struct {
	ID, Namespace string
	// Driver is the source of its roles, such as "redis". Product is for sentences, such as "Redis".
	Driver, Product string
	// Parts are the workloads that its pods belong to.
	Parts   []Name
	Members []DatabaseMember
	// Replicated is true for one primary with replicas, and Sharded for several primaries.
	Replicated, Sharded bool
	// Unreachable means that it could not be asked, and Mirrored that an earlier run asked it.
	Unreachable, Mirrored bool
	// Busy is true while ballast is changing it.
	Busy bool
	// Summary is its cell in the Overview.
	Summary  string
	Findings []Finding
}

// DatabaseMember is one server whose role is known.
type DatabaseMember struct {
	Pod, Role string
	// Writable follows no other server. Primary is a writable one that holds data.
	Writable, Primary, Down bool
	// Volatile means that its restart can lose data.
	Volatile bool
}

// Key implements Row.
func (d Database) Key() Key { return Key{ID: d.ID, Namespace: d.Namespace} }

// Workloads implements Row.
func (d Database) Workloads() []Name { return d.Parts }

// SearchText implements Row.
func (d Database) SearchText() string { return "" }
