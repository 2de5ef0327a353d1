"builtin.module"() ({
  "aie.device"() <{device = 4 : i32, sym_name = "main"}> ({
    %0 = "aie.logical_tile"() <{col = 1 : i32, row = 2 : i32, tile_type = 0 : i32}> : () -> index
    %1 = "aie.logical_tile"() <{col = 0 : i32, row = 2 : i32, tile_type = 0 : i32}> : () -> index
    %2 = "aie.logical_tile"() <{col = 0 : i32, row = 3 : i32, tile_type = 0 : i32}> : () -> index
    %3 = "aie.logical_tile"() <{col = 0 : i32, row = 5 : i32, tile_type = 0 : i32}> : () -> index
    %4 = "aie.logical_tile"() <{col = 0 : i32, row = 1 : i32, tile_type = 1 : i32}> : () -> index
    %5 = "aie.logical_tile"() <{col = 0 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    %6 = "aie.logical_tile"() <{col = 1 : i32, row = 1 : i32, tile_type = 1 : i32}> : () -> index
    %7 = "aie.logical_tile"() <{col = 0 : i32, row = 1 : i32, tile_type = 1 : i32}> : () -> index
    %8 = "aie.logical_tile"() <{col = 0 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    %9 = "aie.logical_tile"() <{col = 1 : i32, row = 0 : i32, tile_type = 2 : i32}> : () -> index
    "aie.objectfifo"(%0, %1) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xbf16>>, plio = false, sym_name = "between0", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%2, %3) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xbf16>>, plio = false, sym_name = "between1", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%4, %0) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[<size = 4, stride = 2>, <size = 4, stride = 8>, <size = 2, stride = 1>]>, disable_synchronization = false, elemNumber = [2 : i32, 4 : i32], elemType = !aie.objectfifo<memref<32xi32>>, plio = false, sym_name = "half0", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%5, %4) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<64xi32>>, plio = false, prod_dma_channel = 1 : i32, sym_name = "rows", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%4, %2) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[<size = 4, stride = 2>, <size = 4, stride = 8>, <size = 2, stride = 1>]>, disable_synchronization = false, elemNumber = [2 : i32, 4 : i32], elemType = !aie.objectfifo<memref<32xi32>>, plio = false, sym_name = "half1", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo.link"() <{dst_offsets = [0, 32], fifoIns = [@rows], fifoOuts = [@half0, @half1], src_offsets = []}> : () -> ()
    "aie.objectfifo"(%6, %0, %2) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[<size = 4, stride = 4>, <size = 4, stride = 16>, <size = 4, stride = 1>], [<size = 4, stride = 4>, <size = 4, stride = 16>, <size = 4, stride = 1>]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 1 : i32, elemType = !aie.objectfifo<memref<4x16xui8>>, plio = false, repeat_count = 2 : i32, sym_name = "shared", via_DMA = false}> : (index, index, index) -> ()
    "aie.objectfifo"(%9, %6) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 1 : i32, elemType = !aie.objectfifo<memref<4x16xui8>>, plio = false, prod_dma_channel = 0 : i32, sym_name = "table", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo.link"() <{dst_offsets = [0], fifoIns = [@table], fifoOuts = [@shared], src_offsets = []}> : () -> ()
    "aie.objectfifo"(%1, %7) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xi32>>, plio = false, sym_name = "sum0", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%3, %7) <{dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 2 : i32, elemType = !aie.objectfifo<memref<32xi32>>, plio = false, sym_name = "sum1", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo"(%7, %8) <{cons_dma_channels = array<i32: 0>, dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array[[]]>, dimensionsToStream = #aie<bd_dim_layout_array[]>, disable_synchronization = false, elemNumber = 3 : i32, elemType = !aie.objectfifo<memref<64xi32>>, plio = false, sym_name = "sums", via_DMA = false}> : (index, index) -> ()
    "aie.objectfifo.link"() <{dst_offsets = [], fifoIns = [@sum0, @sum1], fifoOuts = [@sums], src_offsets = [0, 32]}> : () -> ()
    %10 = "aie.buffer"(%0) <{aligned = true, initial_value = dense<0> : tensor<16xi32>, sym_name = "counts0"}> : (index) -> memref<16xi32>
    "func.func"() <{function_type = (memref<32xi32>, memref<4x16xui8>, memref<32xbf16>, i32, i32, i32) -> (), sym_name = "first", sym_visibility = "private"}> ({
    }) {link_with = "kernels.o"} : () -> ()
    "func.func"() <{function_type = (memref<32xbf16>, memref<32xi32>) -> (), sym_name = "second", sym_visibility = "private"}> ({
    }) {link_with = "kernels.o"} : () -> ()
    %11 = "aie.buffer"(%2) <{aligned = true, initial_value = dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : tensor<16xi32>, sym_name = "counts1"}> : (index) -> memref<16xi32>
    %12 = "aie.core"(%0) <{stack_size = 2048 : i32}> ({
      %57 = "arith.constant"() <{value = 0 : index}> : () -> index
      %58 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %59 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%57, %58, %59) ({
      ^bb0(%arg11: index):
        %60 = "aie.objectfifo.acquire"() <{objFifo_name = @shared, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<4x16xui8>>
        %61 = "aie.objectfifo.subview.access"(%60) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<4x16xui8>>) -> memref<4x16xui8>
        %62 = "arith.constant"() <{value = 1 : index}> : () -> index
        %63 = "memref.load"(%10, %62) : (memref<16xi32>, index) -> i32
        %64 = "arith.constant"() <{value = 0 : index}> : () -> index
        %65 = "arith.index_cast"(%63) : (i32) -> index
        %66 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%64, %65, %66) ({
        ^bb0(%arg12: index):
          %67 = "aie.objectfifo.acquire"() <{objFifo_name = @half0, port = 1 : i32, size = 2 : i32}> : () -> !aie.objectfifosubview<memref<32xi32>>
          %68 = "aie.objectfifo.subview.access"(%67) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          %69 = "aie.objectfifo.subview.access"(%67) <{index = 1 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          %70 = "aie.objectfifo.acquire"() <{objFifo_name = @between0, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %71 = "aie.objectfifo.subview.access"(%70) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %72 = "memref.load"(%69, %arg12) : (memref<32xi32>, index) -> i32
          %73 = "arith.index_cast"(%arg12) : (index) -> i32
          %74 = "arith.constant"() <{value = -7 : i32}> : () -> i32
          "func.call"(%68, %61, %71, %73, %72, %74) <{callee = @first}> : (memref<32xi32>, memref<4x16xui8>, memref<32xbf16>, i32, i32, i32) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @half0, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between0, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "aie.objectfifo.release"() <{objFifo_name = @shared, port = 1 : i32, size = 1 : i32}> : () -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %13 = "aie.core"(%1) <{stack_size = 4096 : i32}> ({
      %47 = "arith.constant"() <{value = 0 : index}> : () -> index
      %48 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %49 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%47, %48, %49) ({
      ^bb0(%arg9: index):
        %50 = "arith.constant"() <{value = 0 : index}> : () -> index
        %51 = "arith.constant"() <{value = 4 : index}> : () -> index
        %52 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%50, %51, %52) ({
        ^bb0(%arg10: index):
          %53 = "aie.objectfifo.acquire"() <{objFifo_name = @between0, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %54 = "aie.objectfifo.subview.access"(%53) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %55 = "aie.objectfifo.acquire"() <{objFifo_name = @sum0, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xi32>>
          %56 = "aie.objectfifo.subview.access"(%55) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          "func.call"(%54, %56) <{callee = @second}> : (memref<32xbf16>, memref<32xi32>) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between0, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @sum0, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %14 = "aie.core"(%2) <{stack_size = 2048 : i32}> ({
      %29 = "arith.constant"() <{value = 0 : index}> : () -> index
      %30 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %31 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%29, %30, %31) ({
      ^bb0(%arg7: index):
        %32 = "aie.objectfifo.acquire"() <{objFifo_name = @shared, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<4x16xui8>>
        %33 = "aie.objectfifo.subview.access"(%32) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<4x16xui8>>) -> memref<4x16xui8>
        %34 = "arith.constant"() <{value = 1 : index}> : () -> index
        %35 = "memref.load"(%11, %34) : (memref<16xi32>, index) -> i32
        %36 = "arith.constant"() <{value = 0 : index}> : () -> index
        %37 = "arith.index_cast"(%35) : (i32) -> index
        %38 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%36, %37, %38) ({
        ^bb0(%arg8: index):
          %39 = "aie.objectfifo.acquire"() <{objFifo_name = @half1, port = 1 : i32, size = 2 : i32}> : () -> !aie.objectfifosubview<memref<32xi32>>
          %40 = "aie.objectfifo.subview.access"(%39) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          %41 = "aie.objectfifo.subview.access"(%39) <{index = 1 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          %42 = "aie.objectfifo.acquire"() <{objFifo_name = @between1, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %43 = "aie.objectfifo.subview.access"(%42) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %44 = "memref.load"(%41, %arg8) : (memref<32xi32>, index) -> i32
          %45 = "arith.index_cast"(%arg8) : (index) -> i32
          %46 = "arith.constant"() <{value = -7 : i32}> : () -> i32
          "func.call"(%40, %33, %43, %45, %44, %46) <{callee = @first}> : (memref<32xi32>, memref<4x16xui8>, memref<32xbf16>, i32, i32, i32) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @half1, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between1, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "aie.objectfifo.release"() <{objFifo_name = @shared, port = 1 : i32, size = 1 : i32}> : () -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    %15 = "aie.core"(%3) <{stack_size = 4096 : i32}> ({
      %19 = "arith.constant"() <{value = 0 : index}> : () -> index
      %20 = "arith.constant"() <{value = 9223372036854775807 : index}> : () -> index
      %21 = "arith.constant"() <{value = 1 : index}> : () -> index
      "scf.for"(%19, %20, %21) ({
      ^bb0(%arg5: index):
        %22 = "arith.constant"() <{value = 0 : index}> : () -> index
        %23 = "arith.constant"() <{value = 4 : index}> : () -> index
        %24 = "arith.constant"() <{value = 1 : index}> : () -> index
        "scf.for"(%22, %23, %24) ({
        ^bb0(%arg6: index):
          %25 = "aie.objectfifo.acquire"() <{objFifo_name = @between1, port = 1 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xbf16>>
          %26 = "aie.objectfifo.subview.access"(%25) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xbf16>>) -> memref<32xbf16>
          %27 = "aie.objectfifo.acquire"() <{objFifo_name = @sum1, port = 0 : i32, size = 1 : i32}> : () -> !aie.objectfifosubview<memref<32xi32>>
          %28 = "aie.objectfifo.subview.access"(%27) <{index = 0 : i32}> : (!aie.objectfifosubview<memref<32xi32>>) -> memref<32xi32>
          "func.call"(%26, %28) <{callee = @second}> : (memref<32xbf16>, memref<32xi32>) -> ()
          "aie.objectfifo.release"() <{objFifo_name = @between1, port = 1 : i32, size = 1 : i32}> : () -> ()
          "aie.objectfifo.release"() <{objFifo_name = @sum1, port = 0 : i32, size = 1 : i32}> : () -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "aie.end"() : () -> ()
    }) : (index) -> index
    "aie.runtime_sequence"() <{sym_name = "sequence"}> ({
    ^bb0(%arg0: memref<16xi32>, %arg1: memref<252xi32>, %arg2: memref<1xi32>, %arg3: memref<1xi32>, %arg4: memref<256xi32>):
      %16 = "aiex.dma_configure_task_for"() <{alloc = @sums, issue_token = true, repeat_count = 0 : i32}> ({
        "aie.dma_bd"(%arg4) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 256 : i32, static_offset = 0 : i32, static_sizes = array<i64: 1, 1, 1, 256>, static_strides = array<i64: 0, 0, 0, 1>}> : (memref<256xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%16) : (index) -> ()
      %17 = "aiex.dma_configure_task_for"() <{alloc = @table, issue_token = true, repeat_count = 0 : i32}> ({
        "aie.dma_bd"(%arg0) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 16 : i32, static_offset = 0 : i32, static_sizes = array<i64: 1, 1, 1, 16>, static_strides = array<i64: 0, 0, 0, 1>}> : (memref<16xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%17) : (index) -> ()
      %18 = "aiex.dma_configure_task_for"() <{alloc = @rows, issue_token = false, repeat_count = 1 : i32}> ({
        "aie.dma_bd"(%arg1) <{burst_length = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>, static_len = 128 : i32, static_offset = 4 : i32, static_sizes = array<i64: 2, 4, 4, 8>, static_strides = array<i64: 0, 64, 16, 1>}> : (memref<252xi32>) -> ()
        "aie.end"() : () -> ()
      }) : () -> index
      "aiex.dma_start_task"(%18) : (index) -> ()
      "aiex.dma_await_task"(%16) : (index) -> ()
      "aiex.dma_free_task"(%16) : (index) -> ()
      "aiex.dma_free_task"(%18) : (index) -> ()
      "aiex.dma_await_task"(%17) : (index) -> ()
      "aiex.dma_free_task"(%17) : (index) -> ()
    }) : () -> ()
    "aie.end"() : () -> ()
  }) : () -> ()
}) : () -> ()
