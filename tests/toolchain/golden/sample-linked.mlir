"builtin.module"() ({
  "aie.device"() <{device = 4 : i32, sym_name = "main"}> ({
    %0 = "aie.logical_tile"() <{col = 1 : i32, row = 2 : i32, tile_type = 0 : i32}> : () -> index
    %1 = "aie.logical_tile"() <{col = 0 : i32, row = 2 : i32, tile_type = 0 : i32}> : () -> index
    %2 = "aie.logical_tile"() <{col = 0 : i32, row = 3 : i32, tile_type = 0 : i32}> : () -> index
    %3 = "aie.logical_tile"() <{col = 0 : i32, row = 5 : i32, tile_type = 0 : i32}> : () -> index
    %4 = "aie.logical_tile"() <{col = 0 : i32, row = 1 : i32, tile_type = 1 : i32}> : () -> index
    %5 = "aie.logical_tile"() <{col = 0 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    %6 = "aie.logical_tile"() <{col = 1 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    %7 = "aie.logical_tile"() <{col = 1 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    "aie.objectfifo"(%0, %1) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xbf16>>, plio = false, sym_name = "between0", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%2, %3) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xbf16>>, plio = false, sym_name = "between1", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%4, %0, %2) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[], []]>, dimensionsToStream = #aie<bd_dim_layout_array[<size = 4, stride = 16>, <size = 4, stride = 64>, <size = 16, stride = 1>]>, disable_synchronization = false, elemNumber = [1 : i32, 4 : i32, 4 : i32], elemType = !aie.objectfifo<memref<4x16xui8>>, plio = false, sym_name = "pieces", via_DMA = false}> : (index, index, index) -> ()
    "aie.objectfifo"(%5, %4) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 3 : i32, elemType = !aie.objectfifo<memref<256xui8>>, plio = false, prod_dma_channel = 1 : i32, sym_name = "rows", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo.link"() <{dst_offsets = [0], fifoIns = [@rows], fifoOuts = [@pieces], src_offsets = []}> : () -> ()
    "aie.objectfifo"(%1, %6) <{cons_dma_channels = array<i32: 0>, dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<16xi32>>, plio = false, sym_name = "sums0", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%3, %7) <{cons_dma_channels = array<i32: 1>, dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<16xi32>>, plio = false, sym_name = "sums1", via_DMA = false}> : (index, index) -> ()
    %8 = "aie.buffer"(%0) <{aligned = true, sym_name = "counts0"}> : (index) -> memref<16xi32>
    "func.func"() <{function_type = (memref<4x16xui8>, memref<32xbf16>, memref<16xi32>, i32) -> (), sym_name = "first", sym_visibility = "private"}> ({
    }) {link_with = "kernels.o"} : () -> ()
    "func.func"() <{function_type = (memref<32xbf16>, memref<16xi32>) -> (), sym_name = "second", sym_visibility = "private"}> ({
    }) {link_with = "kernels.o"} : () -> ()
    %9 = "aie.buffer"(%2) <{aligned = true, sym_name = "counts1"}> : (index) -> memref<16xi32>
    %10 = "aie.core"(%0) <{stack_size = 2048 : i32}> ({
      %50 = "arith.constant"() <{value = 0 : index}> : () -> index
      %51 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %52 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%50, %51, %52) ({
      ^bb0(%arg11: index):
        %53 = "arith.constant"() <{value = 1 : index}> : () -> index
        %54 = "memref.load"(%8, %53) : (memref<16xi32>, index) -> i32
        %55 = "arith.constant"() <{value = 0 : index}> : () -> index
        %56 = "arith.index_cast"(%54) : (i32) -> index
        %57 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%55, %56, %57) ({
        ^bb0(%arg12: index):
          %58 = "aie.objectfifo.acquire"() <{objFifo_name = @pieces, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<4x16xui8>>
          %59 = "aie.objectfifo.subview.access"(%58) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<4x16xui8>>) -> memref<4x16xui8>
          %60 = "aie.objectfifo.acquire"() <{objFifo_name = @between0, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %61 = "aie.objectfifo.subview.access"(%60) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %62 = "arith.constant"() <{value = -7 : i32}> : () -> i32
          "func.call"(%59, %61, %8, %62) <{callee = @first}> : (memref<4x16xui8>, memref<32xbf16>, memref<16xi32>, i32) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @pieces, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between0, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %11 = "aie.core"(%1) <{stack_size = 4096 : i32}> ({
      %40 = "arith.constant"() <{value = 0 : index}> : () -> index
      %41 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %42 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%40, %41, %42) ({
      ^bb0(%arg9: index):
        %43 = "arith.constant"() <{value = 0 : index}> : () -> index
        %44 = "arith.constant"() <{value = 4 : index}> : () -> index
        %45 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%43, %44, %45) ({
        ^bb0(%arg10: index):
          %46 = "aie.objectfifo.acquire"() <{objFifo_name = @between0, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %47 = "aie.objectfifo.subview.access"(%46) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %48 = "aie.objectfifo.acquire"() <{objFifo_name = @sums0, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<16xi32>>
          %49 = "aie.objectfifo.subview.access"(%48) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<16xi32>>) -> memref<16xi32>
          "func.call"(%47, %49) <{callee = @second}> : (memref<32xbf16>, memref<16xi32>) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between0, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @sums0, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %12 = "aie.core"(%2) <{stack_size = 2048 : i32}> ({
      %27 = "arith.constant"() <{value = 0 : index}> : () -> index
      %28 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %29 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%27, %28, %29) ({
      ^bb0(%arg7: index):
        %30 = "arith.constant"() <{value = 1 : index}> : () -> index
        %31 = "memref.load"(%9, %30) : (memref<16xi32>, index) -> i32
        %32 = "arith.constant"() <{value = 0 : index}> : () -> index
        %33 = "arith.index_cast"(%31) : (i32) -> index
        %34 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%32, %33, %34) ({
        ^bb0(%arg8: index):
          %35 = "aie.objectfifo.acquire"() <{objFifo_name = @pieces, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<4x16xui8>>
          %36 = "aie.objectfifo.subview.access"(%35) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<4x16xui8>>) -> memref<4x16xui8>
          %37 = "aie.objectfifo.acquire"() <{objFifo_name = @between1, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %38 = "aie.objectfifo.subview.access"(%37) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %39 = "arith.constant"() <{value = -7 : i32}> : () -> i32
          "func.call"(%36, %38, %9, %39) <{callee = @first}> : (memref<4x16xui8>, memref<32xbf16>, memref<16xi32>, i32) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @pieces, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between1, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %13 = "aie.core"(%3) <{stack_size = 4096 : i32}> ({
      %17 = "arith.constant"() <{value = 0 : index}> : () -> index
      %18 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %19 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%17, %18, %19) ({
      ^bb0(%arg5: index):
        %20 = "arith.constant"() <{value = 0 : index}> : () -> index
        %21 = "arith.constant"() <{value = 4 : index}> : () -> index
        %22 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%20, %21, %22) ({
        ^bb0(%arg6: index):
          %23 = "aie.objectfifo.acquire"() <{objFifo_name = @between1, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %24 = "aie.objectfifo.subview.access"(%23) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %25 = "aie.objectfifo.acquire"() <{objFifo_name = @sums1, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<16xi32>>
          %26 = "aie.objectfifo.subview.access"(%25) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<16xi32>>) -> memref<16xi32>
          "func.call"(%24, %26) <{callee = @second}> : (memref<32xbf16>, memref<16xi32>) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between1, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @sums1, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    "aie.runtime_sequence"() <{sym_name = "sequence"}> ({
    ^bb0(%arg0: memref<16xi32>, %arg1: memref<252xi32>, %arg2: memref<496xi32>, %arg3: memref<1xi32>, %arg4: memref<256xi32>):
      %14 = "aiex.dma_configure_task_for"() <{alloc = @sums0, issue_token = true, repeat_count = 0 : i32}> ({
        "aie.dma_bd"(%arg2) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 256 : i32, static_offset = 0 : i32, static_sizes = array<i64: 1, 1, 16, 16>, static_strides = array<i64: 0, 0, 32, 1>}> : (memref<496xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%14) : (index) -> ()
      %15 = "aiex.dma_configure_task_for"() <{alloc = @sums1, issue_token = true, repeat_count = 0 : i32}> ({
        "aie.dma_bd"(%arg4) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 256 : i32, static_offset = 0 : i32, static_sizes = array<i64: 1, 1, 1, 256>, static_strides = array<i64: 0, 0, 0, 1>}> : (memref<256xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%15) : (index) -> ()
      %16 = "aiex.dma_configure_task_for"() <{alloc = @rows, issue_token = false, repeat_count = 1 : i32}> ({
        "aie.dma_bd"(%arg1) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 128 : i32, static_offset = 4 : i32, static_sizes = array<i64: 2, 4, 4, 8>, static_strides = array<i64: 0, 64, 16, 1>}> : (memref<252xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%16) : (index) -> ()
      "aiex.dma_await_task"(%14) : (index) -> ()
      "aiex.dma_free_task"(%14) : (index) -> ()
      "aiex.dma_await_task"(%15) : (index) -> ()
      "aiex.dma_free_task"(%15) : (index) -> ()
      "aiex.dma_free_task"(%16) : (index) -> ()
    }) : () -> ()
    "aie.end"() : () -> ()
  }) : () -> ()
}) : () -> ()
