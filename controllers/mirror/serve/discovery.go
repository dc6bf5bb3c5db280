package serve

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	rediscoverEvery = 10 * time.Minute
	resourcesFact   = "resources"
	versionFact     = "version"
)

// storeDiscovery reads a copy to answer with offline. Clients cache discovery, and so may never ask
// for it while the link is up.
func (s *server) storeDiscovery(ctx context.Context) {
	for s.Client.Link.WaitOnline(ctx) == nil {
		pause := rediscoverEvery
		// An error with some lists means an aggregated server that is down.
		if _, lists, _ := s.Client.Discovery().ServerGroupsAndResources(); len(lists) > 0 {
			mirror.KeepServerFact(s.Mirror, resourcesFact, lists)
		} else {
			pause = 5 * time.Second
		}
		if info, err := s.Client.Discovery().ServerVersion(); err == nil {
			mirror.KeepServerFact(s.Mirror, versionFact, info)
		}
		s.Mirror.Flush(ctx)
		_ = worker.Sleep(ctx, pause)
	}
}

// wellKnown serves where only the console has filled the mirror: group, plural, kind, short name.
var wellKnown = []string{
	" pods Pod po", " persistentvolumeclaims PersistentVolumeClaim pvc", " configmaps ConfigMap cm", " events Event ev",
	" services Service svc", " secrets Secret ", "apps statefulsets StatefulSet sts", "apps deployments Deployment deploy",
	"coordination.k8s.io leases Lease ",
}

// resourceLists gives the stored discovery or, where there is none, one made up of what the mirror holds.
func (s *server) resourceLists(ctx context.Context) []*metav1.APIResourceList {
	lists, stored := mirror.ServerFact[[]*metav1.APIResourceList](ctx, s.Mirror, resourcesFact)
	if stored {
		return lists
	}
	add := func(sample mirror.Sample, shortNames []string) {
		name := sample.Resource.GroupVersion().String()
		at := slices.IndexFunc(lists, func(list *metav1.APIResourceList) bool { return list.GroupVersion == name })
		if at < 0 {
			at, lists = len(lists), append(lists, &metav1.APIResourceList{GroupVersion: name})
		}
		if !slices.ContainsFunc(lists[at].APIResources, func(r metav1.APIResource) bool { return r.Name == sample.Resource.Resource }) {
			lists[at].APIResources = append(lists[at].APIResources, metav1.APIResource{
				Name: sample.Resource.Resource, SingularName: strings.ToLower(sample.Kind), Kind: sample.Kind, Namespaced: sample.Namespaced,
				ShortNames: shortNames, Verbs: []string{"get", "list", "watch"},
			})
		}
	}
	for _, line := range wellKnown {
		words := strings.Split(line, " ")
		resource := schema.GroupVersionResource{Group: words[0], Version: "v1", Resource: words[1]}
		add(mirror.Sample{Resource: resource, Kind: words[2], Namespaced: true}, strings.Fields(words[3]))
	}
	for _, sample := range s.Mirror.Samples(ctx) {
		add(sample, nil)
	}
	return lists
}

func (s *server) kindOf(ctx context.Context, resource schema.GroupVersionResource) string {
	for _, list := range s.resourceLists(ctx) {
		for _, served := range list.APIResources {
			if list.GroupVersion == resource.GroupVersion().String() && served.Name == resource.Resource {
				return served.Kind
			}
		}
	}
	return ""
}

// answerDiscovery uses the older form of discovery, which every client reads.
func (s *server) answerDiscovery(w http.ResponseWriter, call *call) {
	wanted, _, isAPI := splitPath(call.URL.Path)
	if !isAPI {
		if info, stored := mirror.ServerFact[version.Info](call.Context(), s.Mirror, versionFact); stored {
			reply(w, http.StatusOK, info)
		} else {
			refuse(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "offline, and the mirror has never synced the server's version")
		}
		return
	}
	lists := s.resourceLists(call.Context())
	groups := groupsOf(lists)
	list := slices.IndexFunc(lists, func(list *metav1.APIResourceList) bool { return list.GroupVersion == wanted.String() })
	group := slices.IndexFunc(groups, func(group metav1.APIGroup) bool { return group.Name == wanted.Group })
	switch path := strings.Trim(call.URL.Path, "/"); {
	case path == "api":
		reply(w, http.StatusOK, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
	case path == "apis":
		reply(w, http.StatusOK, metav1.APIGroupList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"}, Groups: groups})
	case list >= 0:
		lists[list].TypeMeta = metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}
		reply(w, http.StatusOK, lists[list])
	case group >= 0 && wanted.Version == "":
		groups[group].TypeMeta = metav1.TypeMeta{Kind: "APIGroup", APIVersion: "v1"}
		reply(w, http.StatusOK, groups[group])
	default:
		refuse(w, http.StatusNotFound, metav1.StatusReasonNotFound, "offline, and the mirror knows nothing of %s", call.URL.Path)
	}
}

// groupsOf relies on the server's order, in which a group's preferred version is first.
func groupsOf(lists []*metav1.APIResourceList) (groups []metav1.APIGroup) {
	for _, list := range lists {
		name, number, named := strings.Cut(list.GroupVersion, "/")
		if !named {
			continue
		}
		served := metav1.GroupVersionForDiscovery{GroupVersion: list.GroupVersion, Version: number}
		at := slices.IndexFunc(groups, func(group metav1.APIGroup) bool { return group.Name == name })
		if at < 0 {
			at, groups = len(groups), append(groups, metav1.APIGroup{Name: name, PreferredVersion: served})
		}
		groups[at].Versions = append(groups[at].Versions, served)
	}
	return groups
}
