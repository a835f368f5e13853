//! Every option of `sbatch`, `salloc` and `srun`, and what becomes of it.

use crate::getopt::{
    Group, HELP,
    Treatment::{Harmless, Honoured, Ignored, Refused},
};

const SHARED: [Group; 11] = [
    HELP,
    Group(
        "account|A= begin|b= chdir|workdir|D= clusters|cluster|M= comment= constraint|C= container-image= \
         container-mounts= container-workdir= cpus-per-gpu= cpus-per-task|c= dependency|d= distribution|m= exclude|x= \
         exclusive? gpu-bind= gpus|G= gpus-per-node= gpus-per-task= gres= hold|H job-name|J= mail-type= mail-user= mem= mem-per-cpu= \
         mem-per-gpu= mincpus= nodelist|w= nodes|N= ntasks|n= ntasks-per-gpu= ntasks-per-node|tasks-per-node= \
         overcommit|O partition|p= qos|q= quiet|Q reservation= signal= time|t=",
        Honoured,
    ),
    Group(
        "acctg-freq= container-entrypoint-log container-name= container-writable container-readonly contiguous \
         core-spec|S= cores-per-socket= cpu-freq= delay-boot= extra= extra-node-info|B= gpu-freq= gres-flags= hint= \
         mcs-label= mem-bind|mem_bind= network= no-container-entrypoint no-container-mount-home no-container-remap-root \
         no-kill|k? ntasks-per-core= ntasks-per-socket= oversubscribe|share|s power= prefer= profile= propagate? \
         sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= use-min-nodes verbose|v \
         wait-all-nodes= wckey=",
        Harmless,
    ),
    Group("nice? priority=", Ignored("see `slotwise prioritize`")),
    Group("licenses|L= tmp=", Ignored("only GPUs, CPUs and memory are counted")),
    Group("deadline=", Refused("give a --time, and cancel the job if it has not started")),
    Group("bb= bbf= reboot cluster-constraint= nodefile|F= gid= uid=", Refused("remove it, or ask your operator")),
    Group("gpus-per-socket=", Refused("use --gpus-per-node")),
    Group(
        "container= container-save= container-entrypoint container-remap-root",
        Refused("--container-image runs your command, as you"),
    ),
    Group("container-mount-home", Refused("add your home folder to --container-mounts")),
    Group("container-env= x11?", Refused("remove it, and see --export")),
];

const STREAMS: Group = Group("error|e= export= input|i= open-mode= output|o=", Honoured);

pub fn sbatch() -> Vec<Group> {
    let own = [
        STREAMS,
        Group("array|a= no-requeue parsable requeue test-only wait|W wrap=", Honoured),
        Group("batch= get-user-env? ignore-pbs kill-on-invalid-dep= cpu-bind|cpu_bind=", Harmless),
        Group("export-file=", Refused("use --export")),
    ];
    [&SHARED[..], &own].concat()
}

pub fn salloc() -> Vec<Group> {
    let own = [
        Group("immediate|I?", Honoured),
        Group("bell no-bell kill-command|K?", Harmless),
        Group("no-shell", Refused("use `sbatch --wrap 'sleep infinity'`, and then `srun --jobid`")),
    ];
    [&SHARED[..], &own].concat()
}

pub fn srun() -> Vec<Group> {
    let own = [
        STREAMS,
        Group(
            "exact immediate|I? jobid= kill-on-bad-exit|K? label|l mpi= overlap pty relative|r= unbuffered|u wait|W=",
            Honoured,
        ),
        Group(
            "accel-bind= compress? cpu-bind|cpu_bind= disable-status|X external-launcher interactive msg-timeout= \
             preserve-env|E quit-on-interrupt resv-ports? slurmd-debug= threads|T= whole",
            Harmless,
        ),
        Group("multi-prog", Refused("run a script that chooses by $SLURM_PROCID")),
        Group("prolog= epilog= task-prolog= task-epilog=", Refused("run it from a script that wraps your command")),
        Group("bcast? bcast-exclude= send-libs?", Refused("put the program in a folder that the nodes share")),
        Group("het-group= no-allocate|Z", Refused("a job's nodes are all alike, and steps run inside a job")),
        Group("test-only", Refused("use `sbatch --test-only`")),
    ];
    [&SHARED[..], &own].concat()
}

/// Each follows `SBATCH_`, `SALLOC_` or, outside a job, `SLURM_`.
pub const VARIABLES: &str = "ACCOUNT=account ARRAY_INX=array CLUSTERS=clusters CONSTRAINT=constraint \
    CPUS_PER_GPU=cpus-per-gpu ERROR=error EXCLUSIVE=exclusive EXPORT=export GPUS=gpus GPUS_PER_NODE=gpus-per-node \
    GPUS_PER_TASK=gpus-per-task GRES=gres INPUT=input JOB_NAME=job-name MEM_PER_CPU=mem-per-cpu MEM_PER_GPU=mem-per-gpu \
    MEM_PER_NODE=mem NO_REQUEUE=no-requeue OPEN_MODE=open-mode OUTPUT=output PARTITION=partition QOS=qos \
    REQUEUE=requeue RESERVATION=reservation SIGNAL=signal TIMELIMIT=time WAIT=wait";

/// Each follows `SLURM_`, for a step.
pub const STEP_VARIABLES: &str = "EXPORT_ENV=export KILL_BAD_EXIT=kill-on-bad-exit LABELIO=label MPI_TYPE=mpi \
    OVERLAP=overlap OVERCOMMIT=overcommit UNBUFFEREDIO=unbuffered GPU_BIND=gpu-bind";
