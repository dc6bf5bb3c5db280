package views

import "github.com/ballast-ops/ballast/internal/state"

var operationColumns = []listColumn[state.Operation]{
	namespaceColumn(func(o state.Operation) string { return o.Namespace }),
	{title: "NAME", text: func(o state.Operation) string { return o.Name }},
	{title: "KIND", text: func(o state.Operation) string { return o.Kind }},
	{title: "TARGET", text: func(o state.Operation) string { return o.Target }},
	{title: "STATE", text: func(o state.Operation) string { return string(o.State) }},
	{title: "STARTED", text: func(o state.Operation) string { return state.Timestamp(o.Started) }},
	{title: "ASKED-BY", text: func(o state.Operation) string { return o.AskedBy }},
	{title: "COMMAND", wide: true, text: func(o state.Operation) string { return o.Command }},
	{title: "PROGRESS", wide: true, text: func(o state.Operation) string { return o.Progress.String() }},
	{title: "MESSAGE", wide: true, text: func(o state.Operation) string { return o.Message }},
}
