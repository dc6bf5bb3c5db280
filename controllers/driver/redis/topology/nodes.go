package topology

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

// Node is one line of CLUSTER NODES: what one node believes about another, or about itself.
type Node struct {
	ID       string
	IP       string // empty on a node that has met nobody
	Port     int
	BusPort  int
	Flags    []string
	MasterID string // empty unless the node is a replica
	PingSent int64
	PongRecv int64
	Epoch    int64
	Linked   bool
	Slots    Slots
	// Migrating and Importing map an open slot to the node at its other end.
	// Redis prints them only on a node's own line.
	Migrating map[int]string
	Importing map[int]string
}

// Has reports whether the line carries a flag.
func (n Node) Has(flag string) bool { return slices.Contains(n.Flags, flag) }

// Failed reports whether the node has been given up on, as opposed to suspected.
func (n Node) Failed() bool { return n.Has("fail") || n.Has("noaddr") }

// Address returns the client address in the form that net.Dial takes.
func (n Node) Address() string { return net.JoinHostPort(n.IP, strconv.Itoa(n.Port)) }

// View is one node's whole table.
type View []Node

// Find returns the line about a node.
func (v View) Find(id string) (Node, bool) {
	return lo.Find(v, func(n Node) bool { return n.ID == id })
}

// Self returns the line of the node that gave the view.
func (v View) Self() Node {
	return lo.FindOrElse(v, Node{}, func(n Node) bool { return n.Has("myself") })
}

// ParseNodes reads a CLUSTER NODES reply. Nodes still in handshake are left
// out, because their ids are made up.
func ParseNodes(reply string) (View, error) {
	var view View
	for line := range strings.Lines(reply) {
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		node, err := parseNode(fields)
		if err != nil {
			return nil, fmt.Errorf("CLUSTER NODES line %.80q: %w", line, err)
		}
		if !node.Has("handshake") {
			view = append(view, node)
		}
	}
	if view.Self().ID == "" {
		return nil, errors.New("CLUSTER NODES has no line for the node itself")
	}
	return view, nil
}

func parseNode(fields []string) (Node, error) {
	if len(fields) < 8 {
		return Node{}, errors.New("too few fields")
	}
	node := Node{ID: fields[0], Flags: strings.Split(fields[2], ","), Linked: fields[7] == "connected"}
	if fields[3] != "-" {
		node.MasterID = fields[3]
	}
	if err := node.parseAddress(fields[1]); err != nil {
		return Node{}, err
	}
	for i, into := range []*int64{&node.PingSent, &node.PongRecv, &node.Epoch} {
		var err error
		if *into, err = strconv.ParseInt(fields[4+i], 10, 64); err != nil {
			return Node{}, fmt.Errorf("%q is not a number", fields[4+i])
		}
	}
	var owned []string
	for _, word := range fields[8:] {
		if !strings.HasPrefix(word, "[") {
			owned = append(owned, word)
		} else if err := node.parseMarker(word); err != nil {
			return Node{}, err
		}
	}
	var err error
	node.Slots, err = ParseSlots(strings.Join(owned, " "))
	return node, err
}

// parseAddress reads ip:port@bus,hostname,key=value. IPv6 comes without brackets.
func (n *Node) parseAddress(text string) error {
	address, _, _ := strings.Cut(text, ",")
	address, bus, hasBus := strings.Cut(address, "@")
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 {
		return fmt.Errorf("address %q has no port", text)
	}
	var err error
	n.IP = address[:colon]
	if n.Port, err = strconv.Atoi(address[colon+1:]); err == nil && hasBus {
		n.BusPort, err = strconv.Atoi(bus)
	}
	if err != nil {
		return fmt.Errorf("address %q has a bad port", text)
	}
	return nil
}

func (n *Node) parseMarker(word string) error {
	body := strings.Trim(word, "[]")
	markers := &n.Migrating
	number, peer, found := strings.Cut(body, "->-")
	if !found {
		markers = &n.Importing
		number, peer, found = strings.Cut(body, "-<-")
	}
	slot, valid := parseSlot(number)
	if !found || !valid {
		return fmt.Errorf("%q is not an open slot", word)
	}
	if *markers == nil {
		*markers = map[int]string{}
	}
	(*markers)[slot] = peer
	return nil
}

// ShortID shortens a node id for a message.
func ShortID(id string) string { return id[:min(len(id), 8)] }
