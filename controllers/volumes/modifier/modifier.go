// Package modifier is what a cloud provider must offer for a volume's storage class to be changed.
package modifier

import "context"

// Change takes one disk from one storage class to another.
type Change struct {
	Provisioner string
	// Disk is the CSI volume handle. Zone is empty when the volume does not name one.
	Disk, Zone string
	// From and To are the parameters of the two classes.
	From, To map[string]string
	// Bytes is the least size that the disk is to have; zero keeps its size.
	Bytes int64
	// AllowSlower accepts lower IOPS or throughput than the disk has.
	AllowSlower bool
	// ByOperator means that the TiDB operator makes the change, from type, iops and throughput alone.
	ByOperator bool
}

// Progress is how far a change has come.
type Progress struct {
	Done bool
	// HeldUp says why the provider will not begin yet.
	HeldUp string
}

// Modifier changes the disks of one provisioner.
type Modifier interface {
	// Check changes nothing. It fails if the change is invalid or not permitted.
	Check(ctx context.Context, change Change) (warnings []string, err error)
	// Step begins the change unless it has begun, and says how it stands. It may be called often.
	Step(ctx context.Context, change Change) (Progress, error)
}

// ByProvisioner holds the way to open each provider's Modifier, which loads its credentials.
type ByProvisioner map[string]func(context.Context) (Modifier, error)
