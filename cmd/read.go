package cmd

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

const readTimeout = 2 * time.Minute

// read starts an engine that only looks, and waits until it has read the lists.
func (a *app) read(ctx context.Context, p clusterConfig, lists ...string) (*controllers.Engine, error) {
	engine, err := a.engine(p, state.ReadProcess)
	if err != nil {
		return nil, err
	}
	sendQueued(ctx, engine)
	engine.Watch(lists...)
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("the cluster was not read within %s; narrow it with -n", readTimeout))
	defer cancel()
	err = engine.Connected(ctx)
	if err == nil || engine.ReadsMirror() {
		err = engine.Settle(ctx)
	}
	if err != nil {
		engine.Stop()
		return nil, err
	}
	return engine, nil
}

func sendQueued(ctx context.Context, engine *controllers.Engine) {
	for _, outcome := range engine.SendQueued(ctx) {
		fmt.Fprintln(os.Stderr, state.Sanitize(outcome))
	}
}

// finishReading stops an engine, which writes its mirror, and says if that went wrong.
func finishReading(engine *controllers.Engine) {
	engine.Stop()
	if problem := engine.Store().Status().Mirror; problem != "" {
		fmt.Fprintln(os.Stderr, "warning:", problem)
	}
}
