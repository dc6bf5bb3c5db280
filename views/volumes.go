package views

import (
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func volumesView(c canvas, snap *state.Snapshot) body {
	columns := []column{{title: "CLAIM", shrinks: 22}, {title: "REQUESTED"}, {title: "CAPACITY"}, {title: "CLASS", spare: 1}, {title: "PHASE"}, {title: "REASON", shrinks: 12}}
	b := body{
		empty: "No volume claim here. Try :ns all.", resources: []string{"persistentvolumeclaims"},
		total: snap.Volumes.Total, unfiltered: snap.Volumes.Unfiltered,
		list: list(c, snap, snap.Volumes, columns, func(v state.Volume) (string, []span) {
			return v.Namespace, []span{plain(v.Claim), plain(v.Requested), plain(orDash(v.Capacity)), plain(orDash(v.Class)), {string(v.Phase), phaseTone(v.Phase)}, faint(v.Reason)}
		}),
	}
	if volume, ok := snap.Volumes.Selected(); ok {
		b.title, b.detail = volume.Claim, c.wrap(plain("   "), plain(volume.Reason))
	}
	return b
}

func phaseTone(phase state.VolumePhase) themes.Tone {
	switch phase {
	case state.VolumeModified:
		return themes.Good
	case state.VolumeCannotModify:
		return themes.Bad
	default:
		return themes.Warn
	}
}
