// Package kubeconfig writes the sandbox's kubeconfig files.
package kubeconfig

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// contextName names the one context of each file.
const contextName = "ballast-demo"

// Write stores a private kubeconfig for a server, its CA data and a token.
// directRedis tells ballast that this context's pod addresses can be dialled.
func Write(path string, config *rest.Config, namespace string, directRedis bool) error {
	context := &api.Context{Cluster: contextName, AuthInfo: contextName, Namespace: namespace}
	if directRedis {
		context.Extensions = map[string]runtime.Object{
			"ballast.ops": &runtime.Unknown{Raw: []byte(`{"redisDial":"direct"}`), ContentType: runtime.ContentTypeJSON},
		}
	}
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{contextName: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{contextName: {Token: config.BearerToken}},
		Contexts:       map[string]*api.Context{contextName: context},
		CurrentContext: contextName,
	}, path)
}
