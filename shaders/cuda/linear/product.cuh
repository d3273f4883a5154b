// What the matvec and the matmul share. Both work on pairs of weight rows: neighbours, or the same
// row of a gate and of its up matrix. One launch covers up to three matrices of one format.

struct Part {
    const u8 *weights;
    // The up matrix, if `weights` is a gate of the same format.
    const u8 *up;
    const float *bias;
    float *output;
    u32 height;
    // The blocks of pairs that are the earlier parts'.
    u32 first_block;
};

// With picks, the part is a bank of experts `expert_bytes` apart, and each pick is a row of the
// output. The matvec's blocks then run along y over the picks. The matmul's take tiles of an
// expert's list, and run along z over the experts.
struct Product {
    Part parts[3];
    const void *input;
    Routes routes;
    const u32 *lists;
    u64 expert_bytes;
    // `sharers` is the rows of the output for each of the input.
    u32 rows, sharers, pieces, row_bytes, ending, activation;
};

// What a block multiplies.
struct Job : Part {
    // Which rows of the output, if not all of them in order, and how many.
    const u32 *list;
    u32 rows;
};

__device__ inline Job plain_job(const Product &args, u32 block) {
    Job job = {args.parts[0], nullptr, args.rows};
    if (block >= args.parts[1].first_block) job = {args.parts[1], nullptr, args.rows};
    if (block >= args.parts[2].first_block) job = {args.parts[2], nullptr, args.rows};
    return job;
}

// The same, where there may be picks.
__device__ inline Job own_job(const Product &args, u32 block) {
    Job job = plain_job(args, block);
    if (!args.routes.picks) return job;
    u64 offset = (args.lists ? blockIdx.z : expert_of(args.routes, blockIdx.y)) * args.expert_bytes;
    job.weights += offset;
    if (job.up) job.up += offset;
    job.rows *= args.routes.picks;
    if (args.lists) {
        job.list = args.lists + list_start(blockIdx.z, args.rows) + 1;
        job.rows = job.list[-1];
    }
    return job;
}

// Past the end, each of these gives the last row, whose result is then dropped.
__device__ inline const u8 *weight_row(const Product &args, const Job &job, u32 pair, u32 side) {
    u64 row = smaller(job.up ? pair : 2 * pair + side, job.height - 1);
    return global(job.up && side ? job.up : job.weights) + row * args.row_bytes;
}

__device__ inline u32 output_row(const Job &job, u32 row) {
    row = smaller(row, job.rows - 1);
    return job.list ? job.list[row] : row;
}

__device__ inline u32 input_row(const Product &args, const Job &job, u32 row) {
    return output_row(job, row) / args.sharers;
}

// A product has only these two, and the rest of `apply` would take long to compile.
__device__ inline float activate(const Product &args, float gate) {
    return args.activation == SILU ? apply(SILU, gate, 0) : apply(GELU_TANH, gate, 0);
}

__device__ inline void finish_pair(const Product &args, const Job &job, u32 pair, u32 row,
                                   float first, float second) {
    if (row >= job.rows) return;
    float *output = job.output + (u64)output_row(job, row) * job.height;
    if (job.up) {
        if (pair < job.height) output[pair] = activate(args, first) * second;
        return;
    }
    for (u32 side = 0; side < 2; side++) {
        u32 at = 2 * pair + side;
        if (at >= job.height) return;
        float result = (side ? second : first) + (job.bias ? job.bias[at] : 0);
        // An earlier launch left the product of a gate in another format.
        if (args.ending == END_GATE) result *= activate(args, output[at]);
        if (args.ending == END_ADD) {
            add_to(output + at, result);
        } else {
            output[at] = result;
        }
    }
}
