package views

import (
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// volumeColumns takes the rows on screen, since the console leaves out USED where none has figures.
func volumeColumns(shown []state.Volume) []listColumn[state.Volume] {
	usedPosition := 0
	if slices.ContainsFunc(shown, func(v state.Volume) bool { return v.TotalBytes > 0 }) {
		usedPosition = 8
	}
	return []listColumn[state.Volume]{
		namespaceColumn(func(v state.Volume) string { return v.Namespace }),
		{title: "CLAIM", position: 2, shrinks: 22, text: func(v state.Volume) string { return v.Claim }},
		{title: "PHASE", position: 6, cell: phaseCell, text: func(v state.Volume) string { return string(v.Phase) }},
		{title: "REQUESTED", position: 3, cell: requestedCell, text: func(v state.Volume) string { return v.Requested }},
		{title: "CAPACITY", position: 4, screenTitle: "ACTUAL", style: plainOrDash, text: func(v state.Volume) string { return v.Capacity }},
		{title: "REASON", position: 9, shrinks: 12, cell: reasonCell, text: func(v state.Volume) string { return v.Reason }},
		{title: "WORKLOAD", wide: true, position: 1, shrinks: 9, spare: 2, cell: workloadOnce(), text: func(v state.Volume) string { return v.Workload }},
		{title: "CLASS", wide: true, position: 5, spare: 4, style: faintOrDash, text: func(v state.Volume) string { return v.Class }},
		{title: "USED", wide: true, position: usedPosition, spare: 1, cell: usageCell, text: usedPercent},
		{title: "POD", wide: true, text: func(v state.Volume) string { return v.Pod }},
		{title: "SINCE", wide: true, position: 7, screenTitle: "FOR", spare: 3, cell: phaseAge, text: func(v state.Volume) string { return state.Timestamp(v.Since) }},
	}
}

func volumesView(c canvas, snap *state.Snapshot) body {
	b := listBody(c, snap, snap.Volumes, volumeColumns(snap.Volumes.Rows), "No PVC here. Try :ns all.", "persistentvolumeclaims")
	if volume, ok := snap.Volumes.Selected(); ok {
		b.title, b.detail = volume.Claim, slices.Concat(volumeFacts(c, volume), findingLines(c, snap.Related.Findings, false))
	}
	return b
}

// workloadOnce names a workload only on the first of its rows.
func workloadOnce() func(canvas, state.Volume) span {
	var above state.Name
	return func(_ canvas, v state.Volume) span {
		workload := state.Name{Namespace: v.Namespace, Name: v.Workload}
		if workload == above && v.Workload != "" {
			return plain("")
		}
		above = workload
		return heading(orDash(v.Workload))
	}
}

func phaseCell(_ canvas, v state.Volume) span { return span{string(v.Phase), phaseTone(v.Phase)} }
func phaseAge(c canvas, v state.Volume) span  { return faint(c.age(v.Since)) }

func usedPercent(v state.Volume) string {
	if v.TotalBytes <= 0 {
		return ""
	}
	return fmt.Sprintf("%d%%", v.UsedPercent())
}

func requestedCell(c canvas, v state.Volume) span {
	if v.Desired != "" {
		return warn(v.Requested + c.glyph("→", ">") + v.Desired)
	}
	return plain(v.Requested)
}

// reasonCell leaves the rows quiet on which there is nothing to see.
func reasonCell(_ canvas, v state.Volume) span {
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
	fact := func(name, text string, tone themes.Tone) {
		lines = append(lines, c.wrap(factLabel(name), span{text, tone})...)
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
		lines = append(lines, lineOf(factLabel("used")).add(c.bar(v.UsedBytes, v.TotalBytes, 20, usageTone(v))...).add(plain(figures)))
	}
	if v.TemplateSize != "" {
		origin := fmt.Sprintf("%s of sts/%s, %s", v.Template, v.Workload, v.TemplateSize)
		if v.TidbCluster != "" {
			origin += fmt.Sprintf(", kept in tc/%s as member %s", v.TidbCluster, v.Member)
		}
		fact("template", origin, themes.Plain)
	}
	if v.Pod == "" {
		fact("pod", "no pod mounts this PVC", themes.Faint)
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
