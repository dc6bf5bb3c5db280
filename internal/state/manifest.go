package state

// Manifest is the text of one file that the user wrote.
type Manifest struct {
	// Source names the file in errors.
	Source string
	Text   []byte
}

// ApplyRequest creates or updates the resources in manifests.
type ApplyRequest struct {
	Manifests []Manifest
	// Namespace is for documents that name none. If NamespaceGiven, no document may name another.
	Namespace      string
	NamespaceGiven bool
	// Detach returns once the faults are in place and leaves them running.
	Detach bool
	// AcceptLoss allows a fault that can lose data.
	AcceptLoss bool
}

// Command implements Request.
func (r ApplyRequest) Command() Command { return Ballast("apply").In(r.Namespace) }
