package views

import (
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func volumesView(c canvas, snap *state.Snapshot) body {
	columns := []column{
		{title: "WORKLOAD", shrinks: 9, spare: 2}, {title: "CLAIM", shrinks: 22}, {title: "REQUESTED"}, {title: "ACTUAL"}, {title: "CLASS", spare: 4},
		{title: "PHASE"}, {title: "FOR", spare: 3}, {title: "USED", spare: 1}, {title: "REASON", shrinks: 12},
	}
	const usedColumn = 7
	measured := slices.ContainsFunc(snap.Volumes.Rows, func(v state.Volume) bool { return v.TotalBytes > 0 })
	if !measured {
		columns = slices.Delete(columns, usedColumn, usedColumn+1)
	}
	var above state.Name
	b := body{
		empty: "No volume claim here. Try :ns all.", resources: []string{"persistentvolumeclaims"},
		total: snap.Volumes.Total, unfiltered: snap.Volumes.Unfiltered,
		list: list(c, snap, snap.Volumes, columns, func(v state.Volume) (string, []span) {
			workload := heading(orDash(v.Workload))
			if group := (state.Name{Namespace: v.Namespace, Name: v.Workload}); group != above {
				above = group
			} else if v.Workload != "" {
				workload = plain("")
			}
			cells := []span{
				workload, plain(v.Claim), requestedCell(c, v), plain(orDash(v.Capacity)), faint(orDash(v.Class)),
				{string(v.Phase), phaseTone(v.Phase)}, faint(c.age(v.Since)), usageCell(c, v), reasonCell(v),
			}
			if !measured {
				cells = slices.Delete(cells, usedColumn, usedColumn+1)
			}
			return v.Namespace, cells
		}),
	}
	if volume, ok := snap.Volumes.Selected(); ok {
		b.title, b.detail = volume.Claim, slices.Concat(volumeFacts(c, volume), findingLines(c, snap.Related.Findings, false))
	}
	return b
}

func requestedCell(c canvas, v state.Volume) span {
	if v.Desired != "" {
		return warn(v.Requested + c.glyph("→", ">") + v.Desired)
	}
	return plain(v.Requested)
}

// reasonCell leaves the rows quiet on which there is nothing to see.
func reasonCell(v state.Volume) span {
	switch {
	case v.Failed:
		return bad(v.Reason)
	case v.Phase != state.VolumeModified:
		return plain(v.Reason)
	case v.Fixed != "":
		return faint(v.Reason)
	}
	return plain("")
}

func usageTone(v state.Volume) themes.Tone {
	switch percent := v.UsedPercent(); {
	case percent >= 90:
		return themes.Bad
	case percent >= 80:
		return themes.Warn
	}
	return themes.Plain
}

func usageCell(c canvas, v state.Volume) span {
	if v.TotalBytes == 0 {
		return faint("-")
	}
	bar := c.bar(v.UsedBytes, v.TotalBytes, min(10, c.width/16), themes.Plain)
	return span{fmt.Sprintf("%s%s %3d%%", bar[0].text, bar[1].text, v.UsedPercent()), usageTone(v)}
}

func volumeFacts(c canvas, v state.Volume) (lines []line) {
	label := func(name string) span { return faint(fmt.Sprintf("   %-10s", name)) }
	fact := func(name, text string, tone themes.Tone) {
		lines = append(lines, c.wrap(label(name), span{text, tone})...)
	}

	phase := string(v.Phase)
	if !v.Since.IsZero() {
		phase += " for " + c.age(v.Since)
	}
	fact("phase", phase+", "+v.Reason, phaseTone(v.Phase))
	size := fmt.Sprintf("asks for %s, has %s, class %s", v.Requested, orDash(v.Capacity), orDash(v.Class))
	if v.AttributesClass != "" {
		size += ", attributes class " + v.AttributesClass
	}
	fact("size", size, themes.Plain)
	if v.TotalBytes > 0 {
		const gib = 1 << 30
		figures := fmt.Sprintf(" %d%%, %.1f GiB free of %.1f", v.UsedPercent(), float64(v.TotalBytes-v.UsedBytes)/gib, float64(v.TotalBytes)/gib)
		lines = append(lines, lineOf(label("used")).add(c.bar(v.UsedBytes, v.TotalBytes, 20, usageTone(v))...).add(plain(figures)))
	}
	if v.TemplateSize != "" {
		origin := fmt.Sprintf("%s of sts/%s, %s", v.Template, v.Workload, v.TemplateSize)
		if v.TidbCluster != "" {
			origin += fmt.Sprintf(", kept in tc/%s as member %s", v.TidbCluster, v.Member)
		}
		fact("template", origin, themes.Plain)
	}
	if v.Pod == "" {
		fact("pod", "none mounts it", themes.Faint)
	} else {
		fact("pod", v.Pod, themes.Plain)
	}
	return lines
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
